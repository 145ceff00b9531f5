<?php

namespace BatonTests\Bridges;

use Baton\ConflictException;
use Baton\Guard;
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
