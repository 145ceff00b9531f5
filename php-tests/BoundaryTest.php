<?php

namespace BatonTests;

use Baton\FlockMutex;
use Baton\Guard;
use Baton\Lock;
use Baton\LockLostException;
use Baton\Monitor;
use Baton\Mutex;
use Baton\RedisMutex;
use BatonTests\Support\Process;
use BatonTests\Support\TestCase;

use function Baton\all;
use function BatonTests\Support\asStranger;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

/** What PHP code can do to the objects. */
final class BoundaryTest extends TestCase
{
    public function testBadConstructorArgumentsGetPhpsUsualErrors()
    {
        foreach (['', str_repeat('x', 1025)] as $name) {
            self::assertThrows(\ValueError::class, '($name) must have 1 to 1024 bytes', fn () => new Mutex($name));
            self::assertThrows(\ValueError::class, '($name)', fn () => new RedisMutex('redis://127.0.0.1', $name));
        }
        foreach ([0, -1, NAN, INF] as $ttl) {
            self::assertThrows(
                \ValueError::class,
                '($ttl)',
                fn () => new RedisMutex('redis://127.0.0.1', 'a', ttl: $ttl),
            );
        }
        self::assertThrows(\ValueError::class, 'must start with', fn () => new RedisMutex('127.0.0.1', 'a'));
        self::assertThrows(\TypeError::class, 'must be of type string, array given', fn () => new Mutex([]));
        self::assertThrows(\ValueError::class, '($maxWaiters)', fn () => new Mutex('a', maxWaiters: -1));
        self::assertThrows(\ValueError::class, '($retries)', fn () => new Mutex('a', retries: PHP_INT_MAX));
        self::assertThrows(
            \TypeError::class,
            'Argument #2',
            fn () => all(new Mutex('a'), $this->createMock(Lock::class)),
        );
    }

    public function testArgumentsAreCoercedUnlessTypesAreStrict()
    {
        $guard = ( new Mutex(4711, '1.5', 1) )->acquire();
        self::assertFalse(isFree(new Mutex('4711')));
        self::assertThrows(
            \TypeError::class,
            'int given',
            fn () => eval('declare(strict_types=1); new Baton\Mutex(1);'),
        );
    }

    public function testConstructorSkippedOrCalledTwice()
    {
        $skipped = new class extends Mutex {
            public function __construct()
            {
            }
        };
        self::assertRefuses(\Error::class, 'constructor was not called', $skipped);
        $lock = new Mutex('twice');
        self::assertThrows(\Error::class, 'twice', fn () => $lock->synchronized(fn () => $lock->__construct('b')));
        self::assertTrue(isFree($lock));
        self::assertThrows(\Error::class, 'private', fn () => new Guard());
    }

    public function testObjectsCannotBeCopiedAndEqualOnlyThemselves()
    {
        $lock = new Mutex('copied');
        foreach ([$lock, $lock->acquire(), $lock->check('time'), all($lock)] as $object) {
            self::assertThrows(\Error::class, 'uncloneable', fn () => clone $object);
            self::assertThrows(\Exception::class, 'not allowed', fn () => serialize($object));
        }
        self::assertThrows(\Exception::class, 'not allowed', fn () => unserialize('O:11:"Baton\Guard":0:{}'));
        self::assertSame([true, false], [in_array($lock, [$lock]), in_array($lock, [new Mutex('other')])]);
        self::assertTrue(in_array($lock, [true]));
    }

    public function testSubclassesAndMocksWork()
    {
        $named = new class ('sub') extends Mutex {
            public $extra = [1];
        };
        self::assertFalse($named->synchronized(fn () => isFree(new Mutex('sub'))));
        $mock = $this->createMock(RedisMutex::class);
        $mock->method('synchronized')->willReturn('mocked');
        self::assertSame('mocked', $mock->synchronized('time'));
    }

    public function testCyclesAreCollected()
    {
        [$lock, $owner] = [new Mutex('cycle'), new \stdClass()];
        [$owner->guard, $owner->check] = [$lock->acquire(), $lock->check(fn () => $owner)];
        unset($owner);
        gc_collect_cycles();
        self::assertTrue(isFree($lock));
    }

    public function testDestructorsMayTakeLocks()
    {
        $lock = new Mutex('destructor');
        $make = fn () => new class ($lock) {
            public static $count = 0;

            public function __construct(
                private Lock $lock,
            ) {
            }

            public function __destruct()
            {
                $this->lock->synchronized(fn () => self::$count++);
            }
        };
        $class = get_class($lock->synchronized($make));
        $lock->check($make)->then($make);
        self::assertSame([4, true], [$class::$count, isFree($lock)]);
    }

    public function testCallableMayLoseItsObjectAndTheLockItsLastReference()
    {
        $object = new class {
            public $variables;
            public $value = 'intact';

            public function run()
            {
                [$this->variables[0], $this->variables[1]] = [null, null];
                return [new \stdClass(), $this->value][1];
            }
        };
        $lock = new Mutex('references');
        $object->variables = [&$object, &$lock];
        self::assertSame('intact', $lock->synchronized([&$object, 'run']));
    }

    public function testGuardMayBeReleasedFromAnotherFiber()
    {
        $guard = ( $lock = new Mutex('handed') )->acquire();
        asStranger($guard->release(...));
        self::assertTrue(isFree($lock));
    }

    /**
     * @testWith ["off"]
     *           ["tracing"]
     *           ["function"]
     */
    public function testDroppedGuardIsNoticedInOptimizedCode($jit)
    {
        self::needs(extension_loaded('Zend OPcache'), 'a PHP with OPcache');
        $ini = ['opcache.enable_cli' => 1, 'opcache.file_update_protection' => 0, 'opcache.jit' => $jit];
        $child = $this->spawn(function () {
            $lock = new Mutex('optimized');
            $wrapper = function () use ($lock) {
                $guard = $lock->acquire();
                $guard->assertHeld();
                return $guard;
            };
            $uses = [
                fn () => $lock->acquire() ? 1 : 2, fn () => $lock->acquire()->fence(), fn () => !$wrapper(), $wrapper,
                fn () => ($guard = $wrapper())->isHeld() && $guard->fence(),
            ];
            $refusals = fn ($use) => count(array_filter(range(1, 500), fn () => thrown($use)));
            say(array_map($refusals, $uses));
        }, $ini + ['opcache.jit_buffer_size' => '16M']);
        self::assertSame([500, 500, 500, 500, 0], $child->next());
    }

    public function testAutoloaderMayLockWhileADefaultArgumentIsWorkedOut()
    {
        // The first printf() leaves values on the stack, where PHP then makes a frame that it fills in part.
        $child = new Process([PHP_BINARY, ...Process::flags(), '-r', <<<'PHP'
            spl_autoload_register(function () {
                $guard = (new Baton\Mutex('compile'))->acquire();
                eval('class Mode { const FIRST = 5; }');
            });
            function job($mode = Mode::FIRST, $count = 1) { return $mode; }
            printf('%d%d%d%d', 1, 2, 3, 4);
            printf('%d', job(count: 2));
            PHP]);
        self::assertSame([0, '12345'], [$child->wait(), $child->log()]);
    }

    public function testMonitorTellsWhatTheCallerHolds()
    {
        [$lock, $other] = [new Mutex('held:1'), new Mutex('other')];
        $holds = fn () => array_map(Monitor::holds(...), [$lock, $lock->shared(), $lock->wide(), all($lock, $other)]);
        self::assertSame([false, false, false, false], $holds());
        self::assertSame([false, true, false, false], $lock->shared()->synchronized($holds));
        self::assertSame([true, true, true, true], all((new Mutex('held'))->wide(), $other)->synchronized($holds));
        self::assertSame([false, false, false, false], $lock->synchronized(fn () => asStranger($holds)));
        $foreign = $this->createMock(Lock::class);
        self::assertThrows(\TypeError::class, 'by the extension', fn () => Monitor::holds($foreign));
    }

    public function testHolderMayBeGivenAName()
    {
        $lock = Monitor::takenBy(new Mutex('named'), 'POST /pay');
        $holder = $lock->shared()->synchronized(fn () => $lock->status()->holders[0]);
        self::assertSame(['POST /pay', 0], [$holder->file, $holder->line]);
    }

    public function testFilesHaveNoWideLocksAndNoStatus()
    {
        $lock = new FlockMutex(scratch() . '/file');
        self::assertThrows(\LogicException::class, 'has no wide(). Use a Mutex', $lock->wide(...));
        self::assertThrows(\LogicException::class, 'has no status(). Use a Mutex', $lock->status(...));
        $features = ['shared', 'wide', 'permits', 'queue', 'listing'];
        $of = fn ($lock) => array_filter($features, fn ($feature) => Monitor::supports($lock, $feature));
        $named = all(new Mutex('a'), new RedisMutex('redis://127.0.0.1', 'a'));
        self::assertSame([['shared'], $features, ['shared']], array_map($of, [$lock, $named, all($named, $lock)]));
        self::assertThrows(\ValueError::class, 'one of shared, wide', fn () => Monitor::supports($lock, 'width'));
    }

    public function testNestingTenThousandDeep()
    {
        $nest = function ($depth) use (&$nest) {
            return $depth
                ? ( new Mutex('deep:' . ( $depth % 5000 )) )->synchronized(fn () => $nest($depth - 1) + 1)
                : 0;
        };
        self::assertSame([10000, true], [$nest(10000), isFree(( new Mutex('deep') )->wide())]);
        // It refers to itself, and would be a leak to Valgrind.
        $nest = null;
    }

    public function testEndlessRecursionIsAnErrorNotACrash()
    {
        $child = $this->spawn(function () {
            $nest = function () use (&$nest) {
                ( new Mutex('endless') )->synchronized($nest);
            };
            say([
                thrown($nest) instanceof \Error,
                asStranger(fn () => thrown($nest)) instanceof \Error,
                isFree(new Mutex('endless')),
            ]);
        });
        self::assertSame([true, true, true], $child->next());
    }

    public function testLossIsThrownByAGuardsDestructorButDoesNotCancelAnExit()
    {
        $path = scratch() . '/lock';
        $child = $this->spawn(function () use ($path) {
            $lose = function ($exits) use ($path) {
                $guard = ( new FlockMutex($path) )->acquire();
                unlink($path) && touch($path) && $exits && exit(3);
            };
            say(get_class(thrown(fn () => $lose(false))));
            thrown(fn () => $lose(true));
        });
        self::assertSame([LockLostException::class, 3], [$child->next(), $child->wait()]);
    }

    public function testExceptionsAreOrdinaryOnes()
    {
        $exception = new LockLostException('made', 3, $previous = new \Exception());
        self::assertSame([null, $previous, __FILE__], [
            $exception->getResult(),
            $exception->getPrevious(),
            $exception->getFile(),
        ]);
        self::assertInstanceOf(\RuntimeException::class, $exception);
    }
}
