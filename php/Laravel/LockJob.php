<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Lock;
use Baton\Support\Attempt;
use Illuminate\Contracts\Queue\Job;
use Illuminate\Queue\Jobs\SyncJob;

/** Job middleware: runs the job under a lock, or puts it back on its queue. */
final class LockJob
{
    /**
     * @param Lock|string $lock A lock or a rule from the facade, or a name.
     * @param float $wait Seconds to wait for it.
     * @param int|null $releaseAfter Seconds until the next attempt if it is busy; null drops the job.
     */
    public function __construct(
        private readonly Lock|string $lock,
        private readonly float $wait = 0.0,
        private readonly ?int $releaseAfter = 5,
    ) {
    }

    /** @param callable(object): mixed $next */
    public function handle(object $command, callable $next): mixed
    {
        $lock = is_string($this->lock) ? Baton::lock($this->lock) : $this->lock;
        $ifBusy = fn (\RuntimeException $busy) => $this->putBack(get_object_vars($command)['job'] ?? null, $busy);
        return Attempt::run($lock, $this->wait, static fn (): mixed => $next($command), $ifBusy);
    }

    private function putBack(mixed $job, \RuntimeException $busy): void
    {
        if ($this->releaseAfter === null) {
            return;
        }
        // With no queue to go back to, the job would vanish in silence.
        if (!$job instanceof Job || $job instanceof SyncJob) {
            throw $busy;
        }
        $job->release($this->releaseAfter);
    }
}
