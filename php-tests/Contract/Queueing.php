<?php

namespace BatonTests\Contract;

use Baton\QueueFullException;
use Baton\TimeoutException;
use BatonTests\Support\Process;
use BatonTests\Support\Scheduler;

use function BatonTests\Support\asStranger;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;
use function BatonTests\Support\waiting;

/** For the classes that keep a queue. */
trait Queueing
{
    public function testNameIsAnyBytes()
    {
        $names = ["\0", "\0\0", "\0\1", "\xff\xfe", '{', '{a}', '}{}', "'\"\r\n]]", '#baton#index', '库存', '*', ':'];
        $names[] = str_repeat('x', 1024 - strlen($this->at->scope));
        $names[] = substr(end($names), 1) . 'y';
        $guards = [];
        foreach ($names as $name) {
            self::assertTrue(isFree($this->at->lock($name)), $name);
            $guards[] = $this->at->lock($name)->acquire();
            $timeout = asStranger(fn () => self::assertRefuses(TimeoutException::class, '', $this->at->lock($name), 0));
            self::assertMatchesRegularExpression('/^[^\x00-\x1f]+$/u', $timeout->getMessage());
        }
        array_map(fn ($guard) => $guard->release(), $guards);
    }

    public function testWaitersAreServedInOrderOfArrival()
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $waiters = array_map(
            fn () => $this->waiter(
                $at->lock(),
                fn () => $at->lock(),
            ),
            range(1, 20),
        );
        $guard->release();
        foreach ($waiters as $waiter) {
            self::assertSame('in', $waiter->next());
            self::release($waiter);
        }
    }

    public function testFairLockIsNotRetakenAheadOfAWaiter()
    {
        $at = $this->at;
        $guard = $at->fair()->acquire();
        $waiter = $this->waiter($at->lock(), fn () => $at->fair());
        $guard->release();
        self::assertNull($at->lock()->trySynchronized(fn () => 'overtook'));
        self::assertSame('in', $waiter->next());
    }

    public function testWaiterThatIsSlowToWakeIsNotOvertakenForLong()
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $waiter = $this->waiter($at->lock(), fn () => $at->lock());
        // It could be stopped in the midst of a look at the table, and keep the latch.
        until(fn () => $waiter->signal(Process::STOP) && waiting($at->lock()) || !$waiter->signal(Process::CONTINUE));
        $guard->release();
        usleep(2000);
        self::assertNull($at->lock()->trySynchronized(fn () => 'overtook'));
        self::assertSame('in', $waiter->signal(Process::CONTINUE)->next());
    }

    public function testWaiterGetsPastAProcessThatNeverPauses()
    {
        $at = $this->at;
        $this->spawn(function () use ($at) {
            for ($lock = $at->lock(), say(); true;) {
                $lock->synchronized(fn () => usleep(200));
            }
        })->next();
        for ($i = 0; $i < 50; $i++) {
            self::assertTrue($at->lock()->synchronized(fn () => true, 5));
        }
    }

    public function testWaitingWriterHoldsBackLaterReaders()
    {
        $at = $this->at;
        $reader = $this->holder(fn () => $at->lock()->shared());
        $writer = $this->waiter($at->lock(), fn () => $at->lock());
        $late = $this->waiter($at->lock(), fn () => $at->lock()->shared());
        $later = $this->waiter($at->lock(), fn () => $at->lock()->shared());
        self::release($reader);
        self::assertSame('in', $writer->next());
        self::assertTrue($late->isSilent());
        self::release($writer);
        self::assertSame(['in', 'in'], [$late->next(), $later->next()]);
    }

    public function testKilledWriterStopsHoldingBackReaders()
    {
        $at = $this->at;
        $this->holder(fn () => $at->lock()->shared());
        $writer = $this->waiter($at->lock(), fn () => $at->lock());
        $reader = $this->waiter($at->lock(), fn () => $at->lock()->shared());
        $writer->kill();
        self::assertSame('in', $reader->next());
    }

    public function testFibersKeepTheirPlaces()
    {
        [$lock, $loop, $order] = [$this->at->fair(), new Scheduler(), new \ArrayObject()];
        foreach (range(1, 20) as $number) {
            $loop->go(fn () => $lock->synchronized(fn () => $loop->sleep(0.001) ?? ( $order[] = $number )));
        }
        $loop->run();
        self::assertSame(range(1, 20), (array) $order);
    }

    public function testFullQueueRefusesAtOnceUntilAWaiterGoes()
    {
        $at = $this->at;
        $this->holder(fn () => $at->lock(maxWaiters: 0));
        self::assertRefuses(QueueFullException::class, 'maxWaiters: 0', $at->lock(maxWaiters: 0), INF);
        $waiter = $this->waiter($at->lock(), fn () => $at->lock(maxWaiters: 1));
        self::assertRefuses(QueueFullException::class, 'maxWaiters: 1', $at->lock(maxWaiters: 1), INF);
        self::assertRefuses(TimeoutException::class, '1 waiting', $at->lock(maxWaiters: 2), 0.02);
        $waiter->kill();
        until(
            fn () => thrown(fn () => $at->lock(maxWaiters: 1)->synchronized('time', 0.01)) instanceof TimeoutException,
        );
    }

    public function testSingleTryIsATimeoutWhereverItsZeroIsGiven()
    {
        $at = $this->at;
        $this->holder(fn () => $at->lock());
        self::assertRefuses(TimeoutException::class, 'after 0 s', $at->lock(maxWaiters: 0), 0);
        self::assertRefuses(TimeoutException::class, 'after 0 s', $at->lock(timeout: 0, maxWaiters: 0));
        ini_set('baton.timeout', '0');
        self::assertRefuses(TimeoutException::class, 'after 0 s', $at->lock(maxWaiters: 0));
    }
}
