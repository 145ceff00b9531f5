<?php

namespace BatonTests\Contract;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;

trait Endings
{
    public static function endings()
    {
        $names = ['exit', 'uncaught exception', 'E_USER_ERROR', 'time limit', 'memory limit', 'compile error'];
        return array_combine($names, array_map(fn ($name) => [$name], $names));
    }

    /** @dataProvider endings */
    public function testLockIsFreeBeforeShutdownFunctionsRun($ending)
    {
        $at = $this->at;
        $child = $this->spawn(function () use ($at, $ending) {
            register_shutdown_function(function () {
                say('ending');
                hear();
            });
            $at->lock()->synchronized(fn () => $at->lock('b')->synchronized(fn () => Ending::by($ending)));
            say('went on');
        });
        self::assertSame('ending', $child->next());
        self::assertTrue(isFree($at->lock()) && isFree($at->lock('b')));
    }

    /**
     * @testWith ["return"]
     *           ["exit"]
     *           ["uncaught exception"]
     *           ["E_USER_ERROR"]
     */
    public function testReachableGuardsHoldThroughTheLastDestructorsAndTheSession($ending)
    {
        self::needs(extension_loaded('session'), 'a PHP with sessions');
        $at = $this->at;
        $child = $this->spawn(function () use ($at, $ending) {
            $GLOBALS['alone'] = $at->lock('global')->acquire();
            $GLOBALS['inside'] = new \ArrayObject([$at->lock('property')->acquire()]);
            $GLOBALS['once'] = $GLOBALS['twice'] = $at->lock('twice')->acquire();
            $GLOBALS['late'] = [new class {
                public function __destruct()
                {
                    say('destructor') ?? hear();
                }
            }];
            $kept = new \stdClass();
            $read = fn () => ($kept->guard = $at->lock('session')->acquire()) ? '' : false;
            $write = fn () => !(say('write') ?? hear());
            $close = fn () => !($kept->guard = null) && !(say('close') ?? hear());
            session_set_save_handler(fn () => true, $close, $read, $write, fn () => true, fn () => 0);
            session_start(['use_cookies' => 0, 'cache_limiter' => '', 'lazy_write' => 0]);
            register_shutdown_function(function () use ($at) {
                $local = $at->lock('local')->acquire();
            });
            $ending === 'return' || Ending::by($ending);
        });
        $names = ['global', 'property', 'twice', 'session', 'local'];
        $free = fn () => array_values(array_filter($names, fn ($name) => isFree($at->lock($name))));
        $step = $child->next();
        // After an error, PHP may skip the destructors.
        if ($step === 'destructor' || $ending === 'return') {
            self::assertSame(['destructor', ['local']], [$step, $free()]);
            $step = $child->tell()->next();
        }
        self::assertSame('write', $step);
        self::assertSame(['local'], $free());
        self::assertSame('close', $child->tell()->next());
        // Plain PHP cannot tell a Guard that is dropped this late from one that PHP frees.
        self::assertSame(extension_loaded('baton') ? ['session', 'local'] : ['local'], $free());
        $child->tell()->wait();
        self::assertSame($names, $free());
    }

    public function testExitKeepsItsStatusAndCannotBeCaught()
    {
        $at = $this->at;
        self::assertSame(
            7,
            $this->spawn(fn () => thrown(fn () => $at->lock()->synchronized(fn () => exit(7))))->wait(),
        );
    }

    public function testDestroyedFiberReleases()
    {
        $lock = $this->at->lock();
        $fiber = new \Fiber(fn () => $lock->synchronized(fn () => \Fiber::suspend()));
        $fiber->start();
        self::assertFalse(isFree($lock));
        unset($fiber);
        self::assertTrue(isFree($lock));
    }

    public function testWaiterEntersWhenTheHolderIsKilled()
    {
        $at = $this->at;
        $holder = $this->holder(fn () => $at->mortal());
        $waiter = $this->waiter($at->lock(), fn () => $at->lock());
        $holder->kill();
        self::assertSame('in', $waiter->next());
    }

    public function testEveryNameIsFreeAfterWorkersWereKilledAtRandom()
    {
        $at = $this->at;
        $start = fn () => $this->spawn(
            function () use ($at) {
                for (say(); true;) {
                    $at->mortal('n' . rand(0, 3))->synchronized(fn () => $at->mortal('x')->synchronized(fn () => 1));
                }
            },
        );
        for ($round = 0; $round < 4; $round++) {
            $workers = array_map($start, range(1, 5));
            array_map(fn ($worker) => $worker->next(), $workers);
            foreach ($workers as $worker) {
                usleep(random_int(0, 3000));
                self::assertTrue($worker->isRunning(), $worker->log());
                $worker->kill();
            }
        }
        foreach (['n0', 'n1', 'n2', 'n3', 'x'] as $name) {
            self::assertTrue($at->lock($name)->synchronized(fn () => true, 10));
        }
    }
}
