<?php

namespace BatonTests\Contract;

use Baton\TimeoutException;
use BatonTests\Support\Scheduler;

use function Baton\suspendWith;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;

trait Suspension
{
    public function testThousandFibersInFourProcessesTakeTurns()
    {
        $at = $this->at;
        $this->race(4, function () use ($at) {
            $loop = new Scheduler();
            for ($i = 0; $i < 250; $i++) {
                $loop->go(fn () => $at->lock()->synchronized(function () use ($at, $loop) {
                    $count = (int) @file_get_contents($at->file('count'));
                    $loop->sleep(0);
                    file_put_contents($at->file('count'), $count + 1);
                }, 100));
            }
            $loop->run();
        });
        self::assertStringEqualsFile($at->file('count'), '1000');
    }

    public function testSwooleCoroutinesAreOwnersAndTakeTurns()
    {
        self::needs(extension_loaded('swoole'), 'a PHP with Swoole');
        $at = $this->at;
        $child = $this->spawn(function () use ($at) {
            [$lock, $count] = [$at->lock(), new \ArrayObject([0])];
            suspendWith(fn ($seconds) => \Swoole\Coroutine::sleep(max($seconds, 0.001)));
            for ($i = 0; $i < 100; $i++) {
                \Swoole\Coroutine::create(fn () => $lock->synchronized(function () use ($lock, $count) {
                    $seen = $count[0];
                    \Swoole\Coroutine::sleep(0.001);
                    $lock->synchronized(fn () => $count[0] = $seen + 1);
                }));
            }
            \Swoole\Event::wait();
            say($count[0]);
            \Swoole\Coroutine::create(fn () => $count['guard'] = $lock->acquire());
            \Swoole\Coroutine::create(fn () => say($lock->trySynchronized(fn () => 'inherited')));
            \Swoole\Event::wait();
        });
        self::assertSame([100, null], [$child->next(), $child->next()]);
    }

    public function testWaitingFiberLetsOthersRunAndTimesOut()
    {
        $at = $this->at;
        $this->holder(fn () => $at->lock());
        [$loop, $log] = [new Scheduler(), new \ArrayObject()];
        $loop->go(fn () => $log[] = get_class(thrown(fn () => $at->lock()->synchronized(fn () => 1, 0.2))));
        $loop->go(fn () => $log[] = 'other');
        $loop->run();
        self::assertSame(['other', TimeoutException::class], (array) $log);
    }

    public function testFiberThatIsCancelledOrDestroyedLeavesTheQueue()
    {
        $lock = $this->at->lock();
        $guard = $lock->acquire();
        suspendWith(fn () => \Fiber::suspend());
        $fibers = array_map(fn () => new \Fiber(fn () => $lock->synchronized(fn () => self::fail())), [1, 2]);
        array_map(fn ($fiber) => $fiber->start(), $fibers);
        self::assertThrows(\DomainException::class, '', fn () => $fibers[0]->throw(new \DomainException()));
        unset($fibers);
        $guard->release();
        self::assertTrue(isFree($lock));
    }
}
