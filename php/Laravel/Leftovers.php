<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Monitor;
use Baton\Support\Text;
use Illuminate\Contracts\Events\Dispatcher;
use Illuminate\Database\Connection;
use Illuminate\Queue\Events\JobExceptionOccurred;
use Illuminate\Queue\Events\JobProcessed;
use Illuminate\Queue\Events\JobProcessing;
use Illuminate\Queue\Events\Looping;
use Illuminate\Queue\Jobs\SyncJob;

/** @internal In a worker that lives on, does for each request or job what the end of a PHP request would. */
final class Leftovers
{
    private const OCTANE = 'Laravel\Octane\Events\\';

    private ?int $checkpoint = null;
    /** @var list<object> */
    private array $openBefore = [];
    private string $work = '';

    /** @param \Closure(string, string): void $log Takes a level and a message. */
    private function __construct(private readonly DatabaseTransactions $transactions, private readonly \Closure $log)
    {
    }

    /** @param \Closure(string, string): void $log */
    public static function subscribe(Dispatcher $events, DatabaseTransactions $transactions, \Closure $log): void
    {
        $octane = new self($transactions, $log);
        foreach (['Request', 'Task', 'Tick'] as $work) {
            $events->listen(self::OCTANE . "{$work}Received", static fn () => $octane->begin("An Octane $work"));
            $events->listen(self::OCTANE . "{$work}Terminated", static fn () => $octane->end());
        }
        $events->listen(self::OCTANE . 'WorkerErrorOccurred', static fn () => $octane->end());

        // A job of the sync queue is part of whatever dispatched it.
        $queue = new self($transactions, $log);
        $events->listen(JobProcessing::class, static function (JobProcessing $event) use ($queue): void {
            if (!$event->job instanceof SyncJob) {
                $queue->begin("The job {$event->job->resolveName()}");
            }
        });
        $jobEnded = static function (JobProcessed|JobExceptionOccurred $event) use ($queue): void {
            if (!$event->job instanceof SyncJob) {
                $queue->end();
            }
        };
        $events->listen([JobProcessed::class, JobExceptionOccurred::class], $jobEnded);
        $events->listen(Looping::class, static fn () => $queue->end());
    }

    private function begin(string $work): void
    {
        $this->end();
        [$this->work, $this->checkpoint] = [Text::printable($work), Monitor::checkpoint()];
        $this->openBefore = $this->transactions->open();
    }

    private function end(): void
    {
        [$checkpoint, $this->checkpoint] = [$this->checkpoint, null];
        if ($checkpoint === null) {
            return;
        }
        try {
            $this->rollBackLockedTransactions();
        } finally {
            $this->transactions->releaseEnded();
            foreach (Monitor::releaseSince($checkpoint) as $guard) {
                ($this->log)('warning', "Baton: $this->work left a lock held, which is now released: $guard");
            }
        }
    }

    /** Later work could otherwise commit them without their locks. */
    private function rollBackLockedTransactions(): void
    {
        foreach ($this->transactions->open() as $connection) {
            $isLocked = $this->transactions->guardsOf($connection) !== [];
            if ($isLocked && $connection instanceof Connection && !in_array($connection, $this->openBefore, true)) {
                $connection->transactionLevel() > 0 ? $connection->rollBack(0) : $connection->getPdo()->rollBack();
                ($this->log)('error', "Baton: $this->work left a locked transaction open, now rolled back.");
            }
        }
    }
}
