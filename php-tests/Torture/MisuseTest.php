<?php

namespace BatonTests\Torture;

use Baton\ConflictException;
use Baton\FlockMutex;
use Baton\Monitor;
use Baton\Mutex;
use BatonTests\Support\Place;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function Baton\suspendWith;
use function BatonTests\Support\asStranger;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

/** Misuse at the worst moment. BoundaryTest has the plain cases. */
final class MisuseTest extends TestCase
{
    private static function place($kind)
    {
        return new Place($kind, $kind === 'redis' ? Redis::shared()->url() : '');
    }

    /**
     * @testWith ["mutex"]
     *           ["flock"]
     *           ["redis"]
     */
    public function testSecondReleaseLeavesALaterHoldAlone($kind)
    {
        $lock = self::place($kind)->lock();
        $first = $lock->acquire();
        $first->release();
        $second = $lock->acquire();
        $first->release();
        asStranger($first->release(...));
        unset($first);
        self::assertSame([true, false], [$second->isHeld(), isFree($lock)]);
    }

    /**
     * @testWith ["mutex"]
     *           ["flock"]
     *           ["redis"]
     */
    public function testSignalHandlerMayTakeTheLockThatItInterrupts($kind)
    {
        self::needsPcntl();
        $at = self::place($kind);
        $child = $this->spawn(function () use ($at) {
            [$lock, $handled] = [$at->lock(), 0];
            pcntl_async_signals(true);
            pcntl_signal(SIGUSR1, function () use ($at, $lock, &$handled) {
                $handled += $lock->synchronized(fn () => $at->lock('b')->synchronized(fn () => 1));
                // A slow process would never get out of its handler.
                $handled === 200 && pcntl_signal(SIGUSR1, SIG_IGN);
            });
            for (say(); $handled < 200; $guard->release()) {
                $lock->synchronized(fn () => $lock->shared()->synchronized('time'));
                $guard = $lock->acquire();
            }
            say([isFree($lock), isFree($at->lock('b'))]);
            fgets(STDIN);
        });
        for ($child->next(); $child->isSilent(0.001) && $child->isRunning();) {
            $child->signal(SIGUSR1);
        }
        self::assertSame([true, true], $child->next());
    }

    /**
     * PHP cannot run a destructor that late, and ends with a fatal error that skips the hooks of extensions.
     *
     * @testWith ["Baton\\suspendWith"]
     *           ["Baton\\Monitor::onAlert"]
     */
    public function testClosureThatASessionHandlerLeavesBehindCausesNoCrash($keep)
    {
        self::needs(extension_loaded('session'), 'a PHP with sessions');
        $child = $this->spawn(function () use ($keep) {
            $write = function () use ($keep) {
                $guard = (new Mutex('session'))->acquire();
                $keep(fn () => $guard);
                say('written');
                return true;
            };
            $yes = fn () => true;
            @session_set_save_handler($yes, $yes, fn () => '', $write, $yes, $yes);
            session_start();
            $_SESSION['changed'] = true;
        });
        self::assertSame('written', $child->next());
        self::assertGreaterThanOrEqual(0, $child->wait(), $child->log());
        self::assertTrue(isFree(new Mutex('session')));
    }

    /**
     * @testWith ["32K"]
     *           ["64K"]
     */
    public function testEndlessNestingInAFiberWithASmallStackIsAnError($size)
    {
        self::needs(PHP_VERSION_ID < 80300, 'a PHP before 8.3, which leaves the check to Baton');
        self::needs(!ini_get('opcache.jit_buffer_size'), 'a PHP without the JIT, which itself overflows such a stack');
        $child = $this->spawn(function () {
            $nest = function () use (&$nest) {
                (new Mutex('deep'))->synchronized($nest);
            };
            (new \Fiber(fn () => say(thrown($nest)->getMessage())))->start();
            $nest = null;
        }, ['fiber.stack_size' => $size]);
        self::assertStringContainsString('nested too deeply', $child->next());
    }

    /** Valgrind cannot tell these from the cycles that PHP leaves. */
    public function testNoReferenceToTheProgramsObjectsIsKept()
    {
        $lock = new Mutex('references');
        $uses = [
            fn ($it) => $lock->synchronized(fn () => $it),
            fn ($it) => $lock->synchronized(fn ($guard) => throw $it),
            fn ($it) => $lock->synchronized([$it, 'getMessage']),
            fn ($it) => $lock->synchronized(fn () => asStranger(fn () => $lock->trySynchronized('time', fn () => $it))),
            fn ($it) => $lock->check(fn () => $it)->then(fn () => $it, fn () => $it),
            fn ($it) => $lock->check(fn () => !$it)->then(fn () => $it, fn () => $it),
            fn ($it) => $lock->optimistic(fn () => throw new ConflictException(previous: $it), 1),
            fn ($it) => [Monitor::onAlert(fn () => $it), Monitor::onAlert(null)],
            fn ($it) => [suspendWith(fn () => $it), suspendWith(null)],
            fn ($it) => (new FlockMutex($file = scratch() . '/lock'))->synchronized(fn () => [unlink($file), $it]),
        ];
        ini_set('baton.timeout', '0.05');
        foreach ($uses as $number => $use) {
            $weak = \WeakReference::create($object = new \Exception());
            thrown(fn () => $use($object));
            unset($object);
            self::assertNull($weak->get(), "use $number");
        }
    }

    public function testObjectsMadeWithoutAConstructorRefuseEveryMethod()
    {
        foreach ([Mutex::class, FlockMutex::class, \Baton\RedisMutex::class] as $class) {
            $lock = ($class = new \ReflectionClass($class))->newInstanceWithoutConstructor();
            $needsObject = fn ($method) => !$method->isConstructor() && !$method->isStatic();
            foreach (array_filter($class->getMethods(), $needsObject) as $method) {
                $arguments = $method->getNumberOfRequiredParameters() ? [$method->name === 'lease' ? 1 : 'time'] : [];
                $call = fn () => $method->invoke($lock, ...$arguments);
                self::assertThrows(\Error::class, 'constructor was not called', $call);
            }
        }
    }
}
