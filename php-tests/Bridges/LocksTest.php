<?php

namespace BatonTests\Bridges;

use Baton\FlockMutex;
use Baton\Locks;
use Baton\Mutex;
use Baton\QueueFullException;
use Baton\RedisMutex;
use Baton\TimeoutException;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

final class LocksTest extends TestCase
{
    private const RULES = [
        'checkout' => ['goods:{goods}', 'user:{user}'],
        'pair' => ['{a}:{b}'],
        'audit' => ['order:{order}' => 'wide', 'catalog' => 'shared', 'stock' => 'shared wide'],
    ];

    private static function config($driver = 'local', array $more = [])
    {
        $directory = scratch();
        return $more + [
            'driver' => $driver, 'namespace' => basename($directory) . '-', 'rules' => self::RULES,
            'directory' => "$directory/locks", 'url' => Redis::shared()->url(),
        ];
    }

    public static function drivers()
    {
        return [['local', Mutex::class], ['flock', FlockMutex::class], ['redis', RedisMutex::class]];
    }

    public function testDefaultIsThePlainMutexOfThatName()
    {
        self::assertFalse((new Locks())->lock('a')->synchronized(fn () => isFree(new Mutex('a'))));
    }

    /** @dataProvider drivers */
    public function testOneSettingPicksTheDriver($driver, $class)
    {
        $config = self::config($driver, ['timeout' => '0.01']);
        $holder = $this->holder(fn () => (new Locks($config))->lock('a'));
        self::assertInstanceOf($class, $lock = (new Locks($config))->lock('a'));
        self::assertRefuses(TimeoutException::class, 'Timed out', $lock);
        self::assertTrue(isFree((new Locks(['namespace' => "other-$config[namespace]"] + $config))->lock('a')));
        self::release($holder);
    }

    /** @dataProvider drivers */
    public function testRulesInAnyOrderCountExactly($driver)
    {
        [$config, $file] = [self::config($driver), scratch() . '/count'];
        $this->race(4, function () use ($config, $file) {
            for ($i = 0; $i < 25; $i++) {
                $lock = (new Locks($config))->rule('checkout', goods: $i % 2 ? [1, 2] : [2, 1, 2], user: getmypid());
                $lock->synchronized(fn () => increment($file, 200));
            }
        });
        self::assertStringEqualsFile($file, '100');
    }

    /**
     * @testWith ["local"]
     *           ["redis"]
     */
    public function testSharedAndWideClaimsPermitsAndQueueLimits($driver)
    {
        $locks = new Locks($config = self::config($driver, ['max_waiters' => '0']));
        $holder = $this->holder(fn () => (new Locks($config))->rule('audit', order: 1));
        $free = fn ($name) => [isFree($locks->lock($name)), isFree($locks->lock($name)->shared())];
        self::assertSame(
            [[false, false], [true, true], [false, true], [false, true]],
            array_map($free, ['order:1:line:2', 'order:12', 'catalog', 'stock:9']),
        );
        self::assertRefuses(QueueFullException::class, '', $locks->lock('catalog'));
        self::assertCount(3, $locks->statuses());
        self::assertTrue($locks->lock('p', permits: 2)->synchronized(fn () => isFree($locks->lock('p', permits: 2))));
        self::release($holder);
    }

    /** @dataProvider drivers */
    public function testValuesCannotReachAnotherLockOrDirectory($driver)
    {
        $locks = new Locks($config = self::config($driver));
        $pairs = [
            ['a:b', 'c'], ['a', 'b:c'], ['a%3Ab', 'c'], ['{b}', 'c'], ['c', 'c'], ['../../x', '/y'], ['..', "\0\xff"],
            [str_repeat('é', 200), 'x'], [str_repeat('é', 200), 'y'],
        ];
        foreach ($pairs as [$a, $b]) {
            self::assertTrue(isFree($lock = $locks->rule('pair', a: $a, b: $b)), "$a $b");
            $guards[] = $lock->acquire();
        }
        if ($driver === 'flock') {
            self::assertCount(count($pairs), glob("$config[directory]/*.lock"));
            self::assertSame([$config['directory']], glob(dirname($config['directory']) . '/*'));
        }
        $guards[] = $locks->rule('audit', order: 1)->acquire();
        self::assertTrue(isFree($locks->rule('pair', a: 'order:1', b: 'x')));
    }

    public function testRuleTakesATimeoutAndAQueueLimit()
    {
        $locks = new Locks($config = self::config(more: ['rules' => [
            'soon' => ['a', 'timeout' => '0.01'],
            'alone' => ['a' => 'wide', 'max_waiters' => 0],
            'odd' => ['timeout' => 'shared', 'b:{timeout}'],
        ]]));
        $holder = $this->holder(fn () => (new Locks($config))->lock('a'));
        self::assertRefuses(TimeoutException::class, 'after 0.01 s', $locks->rule('soon'));
        self::assertRefuses(TimeoutException::class, 'after 0.02 s', $locks->rule('soon', timeout: 0.02));
        self::assertRefuses(QueueFullException::class, '', $locks->rule('soon', maxWaiters: 0));
        self::assertRefuses(QueueFullException::class, '', $locks->rule('alone'));
        self::release($holder);
        $free = fn () => [isFree($locks->lock('timeout')), isFree($locks->lock('b:5'))];
        self::assertSame([false, false], $locks->rule('odd', timeout: 5)->synchronized($free));
    }

    public function testOrdinaryValuesGiveTheNameThatOneWouldWrite()
    {
        $locks = new Locks(self::config());
        $guard = $locks->rule('checkout', goods: new \SplFileInfo('0b-c_d.é'), user: 'a@b.example')->acquire();
        self::assertFalse(isFree($locks->lock('goods:0b-c_d.é')) || isFree($locks->lock('user:a@b.example')));
        $guard->release();
    }

    public function testMistakesAreRefusedAtOnce()
    {
        [$locks, $files] = [new Locks(self::config()), new Locks(self::config('flock'))];
        $model = new class extends \ArrayObject {
            public function __toString()
            {
                return '{"id":1}';
            }
        };
        $mistakes = [
            '"drivr" does not exist' => fn () => new Locks(['drivr' => 'redis']),
            'must be local, flock, redis or database' => fn () => new Locks(['driver' => 'Redis']),
            '"url" must be a Redis URL' => fn () => new Locks(['driver' => 'redis']),
            '"directory" must be an absolute path' => fn () => new Locks(['driver' => 'flock', 'directory' => 'x']),
            '"timeout" must be a number' => fn () => new Locks(['timeout' => 'soon']),
            '"ttl" must be a number' => fn () => new Locks(['ttl' => NAN]),
            '"retries" must be a whole number' => fn () => new Locks(['retries' => -1]),
            '"fair" must be true or false' => fn () => new Locks(['fair' => 'maybe']),
            'must list its locks' => fn () => new Locks(['rules' => ['a' => []]]),
            'has a mode other than' => fn () => new Locks(['rules' => ['a' => ['b' => 'read']]]),
            'braces only around a word' => fn () => new Locks(['rules' => ['a' => ['b:{c']]]),
            'no lock rule "x\x0a"' => fn () => $locks->rule("x\n"),
            'was given "goods"' => fn () => $locks->rule('checkout', goods: 1),
            'was given "0", "1"' => fn () => $locks->rule('checkout', 1, 2),
            'was given "a", "b", "c"' => fn () => $locks->rule('pair', a: 1, b: 2, c: 3),
            '{b}, not null' => fn () => $locks->rule('pair', a: 1, b: null),
            '{b}, not float' => fn () => $locks->rule('pair', a: 1, b: 0.5),
            '{b}, not ArrayObject' => fn () => $locks->rule('pair', a: 1, b: $model),
            '{a}, not an empty one' => fn () => $locks->rule('pair', a: '', b: 1),
            '{b}, not an empty one' => fn () => $locks->rule('pair', a: 1, b: []),
            '1 to 1,024 bytes' => fn () => $files->lock(''),
            'for "timout". Its settings are' => fn () => new Locks(['rules' => ['a' => ['b', 'timout' => 3]]]),
            'lists a mode as a lock' => fn () => new Locks(['rules' => ['a' => ['b', 'shared']]]),
            'is a rule. Name one' => fn () => $locks->fake()->assertNotLocked('checkout'),
            '"pair" is a rule' => fn () => $locks->fake()->busy('pair'),
            '"max_waiters" must be' => fn () => new Locks(['rules' => ['a' => ['b', 'max_waiters' => 'x']]]),
            '"maxWaiters" must be' => fn () => $locks->rule('pair', a: 1, b: 2, maxWaiters: -1),
            'has no max_waiters' => fn () => $files->lock('a', maxWaiters: 2),
            'has no listing' => fn () => $files->statuses(),
            'needs the Laravel or ThinkPHP bridge' => fn () => $locks->transaction('a', 'time'),
        ];
        foreach ($mistakes as $message => $mistake) {
            self::assertThrows(\Throwable::class, $message, $mistake);
        }
    }

    public function testPasswordReachesNoMessageTraceOrDump()
    {
        $child = $this->spawn(function () {
            $url = fn () => 'redis://:' . strrev('2retnuh') . '@:x';
            $config = fn ($more = []) => $more + ['driver' => 'redis', 'url' => $url()];
            $mistakes = [
                fn () => new Locks($config(['ttl' => 'x'])),
                fn () => new Locks($config(['x' => 1])),
                fn () => (new Locks($config()))->lock('a'),
                fn () => (new Locks($config()))->statuses(),
            ];
            foreach ($mistakes as $mistake) {
                print_r([($thrown = thrown($mistake))->getMessage(), $thrown->getTrace()]);
            }
            var_dump($locks = new Locks($config()), var_export($locks, true), serialize($locks));
        }, ['zend.exception_ignore_args' => 0]);
        self::assertSame(0, $child->wait(), $child->log());
        self::assertSame(2, substr_count($child->log(), 'The Redis URL'));
        self::assertStringNotContainsString('hunter2', $child->log());
    }
}
