<?php

namespace BatonTests\Contract;

use Baton\TimeoutException;
use BatonTests\Support\Process;

use function BatonTests\Support\now;
use function BatonTests\Support\say;
use function BatonTests\Support\until;
use function BatonTests\Support\waiting;

trait Waits
{
    public function testTimeoutNamesTheLockTheWaitAndTheHolder()
    {
        $at = $this->at;
        $holder = $this->holder(fn () => $at->lock('goods'));
        $start = now();
        $message = self::assertRefuses(TimeoutException::class, 'after 0.1 s', $at->lock('goods'), 0.1)->getMessage();
        self::assertGreaterThanOrEqual(0.1, now() - $start);
        self::assertStringContainsString('goods', $message);
        self::assertStringContainsString("pid $holder->pid on " . gethostname(), $message);
        self::assertMatchesRegularExpression(
            in_array($at->kind, ['flock', 'directory']) ? '/0 waiting/' : '/Holder.php:\d+\), 0 w/',
            $message,
        );
    }

    public function testTimeoutComesFromTheCallThenTheLockThenTheSetting()
    {
        $at = $this->at;
        $this->holder(fn () => $at->lock());
        ini_set('baton.timeout', '0.03');
        self::assertRefuses(TimeoutException::class, 'after 0.03 s', $at->lock());
        self::assertRefuses(TimeoutException::class, 'after 0.02 s', $at->lock(timeout: 0.02));
        self::assertRefuses(TimeoutException::class, 'after 0 s', $at->lock(timeout: INF), 0);
    }

    public function testLongWaitUsesNoCpuToSpeakOf()
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $waiter = $this->spawn(function () use ($at) {
            $cpu = fn ($use) => (
                $use['ru_utime.tv_sec']
                + $use['ru_stime.tv_sec']
                + ( ( $use['ru_utime.tv_usec'] + $use['ru_stime.tv_usec'] ) / 1e6 )
            );
            $before = $cpu(getrusage());
            say($at->lock()->synchronized(fn () => $cpu(getrusage()) - $before, INF));
        });
        until(fn () => waiting($at->lock()));
        self::assertTrue($waiter->isSilent(0.6));
        $guard->release();
        self::assertLessThan(0.1, $waiter->next());
    }

    public function testSignalHandlersRunAndTheWaitGoesOn()
    {
        self::needsPcntl();
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $waiter = $this->spawn(function () use ($at) {
            pcntl_async_signals(true);
            pcntl_signal(SIGTERM, fn () => say($at->lock('other')->synchronized(fn () => 'handled')));
            pcntl_alarm(100);
            say($at->lock()->synchronized(fn () => pcntl_alarm(0)));
        });
        until(fn () => waiting($at->lock()));
        self::assertSame('handled', $waiter->signal(Process::TERM)->next());
        $guard->release();
        self::assertGreaterThan(60, $waiter->next());
    }

    public static function departures()
    {
        return [['times out'], ['is terminated'], ['is killed'], ['throws in its handler'], ['exits in its handler']];
    }

    /** @dataProvider departures */
    public function testQueueMovesOnWhenAWaiter($how)
    {
        str_contains($how, 'handler') && self::needsPcntl();
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $leaver = $this->waiter($at->lock(), function () use ($at, $how) {
            if (str_contains($how, 'handler')) {
                pcntl_async_signals(true);
                pcntl_signal(SIGTERM, fn () => $how[0] === 't' ? throw new \Exception('stop') : exit());
            }
            return $at->lock(timeout: $how === 'times out' ? 0.5 : INF);
        });
        $next = $this->contender(fn () => $at->lock());
        $how === 'times out' || $leaver->signal($how === 'is killed' ? Process::KILL : Process::TERM);
        $how[0] === 't' ? self::assertStringContainsString('Exception', $leaver->next()) : $leaver->wait();
        // Until Redis has read the end of its connection, it would be granted the lock.
        $isQueued = fn () => in_array($leaver->pid, array_column($at->lock()->status()->waiters, 'pid'));
        $at->kind === 'redis' && until(fn () => !$isQueued(), 'Redis to notice', 1);
        $guard->release();
        self::assertSame('in', $next->next());
    }
}
