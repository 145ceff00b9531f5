<?php

namespace BatonTests\Bridges;

use Baton\ConflictException;
use Baton\DeadlockException;
use Baton\Guard;
use Baton\LockLostException;
use Baton\Locks;
use Baton\Mutex;
use Baton\Testing\FakeLocks;
use Baton\TimeoutException;
use BatonTests\Bridges\Support\App;
use BatonTests\Support\Process;
use BatonTests\Support\Script;
use BatonTests\Support\TestCase;
use PHPUnit\Framework\AssertionFailedError;

use function BatonTests\Support\isFree;
use function BatonTests\Support\thrown;

final class FakeTest extends TestCase
{
    /**
     * @testWith [true]
     *           [false]
     */
    public function testBehavesAlikeWithAndWithoutTheExtension($withExtension)
    {
        $script = Script::write(function () {
            $fake = (new Locks(['rules' => ['checkout' => ['goods:{goods}', 'catalog' => 'shared']]]))->fake();
            [$lock, $busy, $conflicts] = [$fake->lock('a'), $fake->busy('goods:2')->lock('goods:2'), 2];
            $flaky = function () use (&$conflicts) {
                return $conflicts-- > 0 ? throw new ConflictException() : 'third';
            };
            $refusals = [
                fn () => $busy->synchronized('time'),
                fn () => $busy->acquire(),
                fn () => $busy->check(fn () => true)->then('time'),
                fn () => $busy->optimistic('time', 0),
                fn () => $fake->wide('goods')->synchronized('time'),
                fn () => $fake->rule('checkout', goods: [1, 2])->synchronized('time'),
            ];
            return [
                'extension' => extension_loaded('baton'),
                'refusals' => array_unique(array_map(fn ($refusal) => get_class(thrown($refusal)), $refusals)),
                'otherwise' => $busy->trySynchronized('time', fn () => 'busy'),
                'nothing so far' => $fake->locked(),
                'lent' => $lock->synchronized(fn (Guard $guard) => $guard->isHeld() && $guard->fence() > 0),
                'guard' => [($guard = $lock->acquire())->isHeld(), $guard->release() ?? $guard->isHeld()],
                'checks' => [$lock->check(fn () => true)->then(fn () => 1), $lock->check(fn () => false)->then('time')],
                'optimistic' => $lock->optimistic($flaky, 1),
                'freed' => $fake->free('goods:2')->rule('checkout', goods: 2)->trySynchronized(fn () => 'ran'),
                'locked' => $fake->locked(),
                'generator' => get_class(thrown(fn () => $lock->synchronized(fn () => yield))),
                'assertion' => get_class(thrown(fn () => $fake->assertLocked('b'))),
            ];
        }, "require '" . App::ROOT . "/php/bootstrap.php'; \\BatonTests\\Support\\say(%s);");
        $php = $withExtension ? [PHP_BINARY] : App::phpWithoutBaton();
        self::assertSame([
            'extension' => $withExtension,
            'refusals' => [TimeoutException::class],
            'otherwise' => 'busy',
            'nothing so far' => [],
            'lent' => true,
            'guard' => [true, false],
            'checks' => [1, false],
            'optimistic' => 'third',
            'freed' => 'ran',
            'locked' => ['a', 'a', 'a', 'a', 'goods:2', 'catalog'],
            'generator' => \ValueError::class,
            'assertion' => \AssertionError::class,
        ], (new Process([...$php, ...Process::flags(), $script]))->next());
    }

    /**
     * @testWith ["real"]
     *           ["fake"]
     *           ["fake without the extension"]
     */
    public function testRefusesAndReportsAsTheRealLocksDo($kind)
    {
        $script = Script::write(function () use ($kind) {
            $locks = new Locks(['namespace' => $kind === 'real' ? 'unique' . getmypid() : '']);
            $locks = $kind === 'real' ? $locks : $locks->fake();
            $lock = $locks->lock('a:1');
            $within = fn ($outer, $inner) => fn () => $outer->synchronized(fn () => $inner->synchronized('time'));
            $uses = [
                'reader writes' => $within($lock->shared(), $lock),
                'narrow goes wide' => $within($lock, $locks->wide('a')),
                'writer reads' => $within($locks->wide('a'), $lock->shared()),
                'one after the other' => fn () => $lock->shared()->synchronized('time') && $lock->synchronized('time'),
                'kept reader writes' => fn () => ($guard = $lock->shared()->acquire()) && $lock->synchronized('time'),
                'readers with permits' => fn () => $locks->lock('p', permits: 2)->shared(),
                'tested' => fn () => $lock->acquire() ? 1 : 0,
                'asked' => fn () => $lock->acquire()->isHeld(),
                'dropped' => function () use ($lock) {
                    $lock->acquire();
                },
                'released' => fn () => $lock->acquire()->release(),
                'replaced' => function () use ($lock) {
                    for ($round = 0; $round < 3; $round++) {
                        $guard = $lock->acquire();
                    }
                },
            ];
            $describe = fn ($status) => [array_map(fn ($it) => [$it->mode, $it->pid === getmypid()], $status->holders)];
            $look = fn () => [...$describe($lock->status()), $lock->status()->waiters, count($locks->statuses())];
            return array_map(fn ($use) => ($refusal = thrown($use)) ? get_class($refusal) : null, $uses) + [
                'status' => [$lock->shared()->synchronized(fn () => $lock->shared()->synchronized($look)), $look()],
                'result' => (new LockLostException('x'))->getResult(),
            ];
        }, "require '" . App::ROOT . "/php/bootstrap.php'; \\BatonTests\\Support\\say(%s);");
        $php = str_contains($kind, 'without') ? App::phpWithoutBaton() : [PHP_BINARY];
        self::assertSame([
            'reader writes' => DeadlockException::class,
            'narrow goes wide' => DeadlockException::class,
            'writer reads' => null,
            'one after the other' => null,
            'kept reader writes' => DeadlockException::class,
            'readers with permits' => \LogicException::class,
            'tested' => \LogicException::class,
            'asked' => \LogicException::class,
            'dropped' => \LogicException::class,
            'released' => null,
            'replaced' => null,
            'status' => [[[['shared', true]], [], 1], [[], [], 0]],
            'result' => null,
        ], (new Process([...$php, ...Process::flags(), $script]))->next());
    }

    public function testBusyNameHasAHolder()
    {
        $fake = (new FakeLocks())->busy('goods:2');
        [$holder] = $fake->wide('goods')->status()->holders;
        self::assertSame(['goods:2', 'exclusive', null], [$holder->name, $holder->mode, $holder->pid]);
        self::assertSame(['goods:2'], array_column($fake->statuses(), 'name'));
    }

    public function testAssertionsPassAndFailThroughPhpUnit()
    {
        $fake = new FakeLocks();
        $fake->assertNothingLocked();
        self::assertTrue($fake->lock('7')->shared()->synchronized(fn () => isFree(new Mutex('7'))));
        $fake->assertLocked('7', times: 1, shared: true, wide: false);
        $fake->assertNotLocked('b');
        $wrong = [
            fn () => $fake->assertLocked('b'),
            fn () => $fake->assertLocked('7', 2),
            fn () => $fake->assertLocked('7', shared: false),
            fn () => $fake->assertNotLocked('7'),
            fn () => $fake->assertNothingLocked(),
        ];
        foreach ($wrong as $assertion) {
            self::assertThrows(AssertionFailedError::class, 'Locked: "7".', $assertion);
        }
    }
}
