<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Lock;
use Baton\Locks;
use Baton\Support\Attempt;
use Baton\Support\Decorator;
use Baton\Support\Spec;
use Illuminate\Contracts\Queue\Job;
use Illuminate\Queue\Jobs\SyncJob;

/**
 * Job middleware: runs the job under a lock, or puts it back on its queue.
 *
 * @phpstan-import-type Shape from Spec
 */
final class LockJob
{
    /** @var Lock|string|list<Shape> The facade's locks are kept as their Specs, which can be queued. */
    private readonly Lock|string|array $lock;

    /**
     * @param Lock|string $lock A lock or a rule from the facade, or a name.
     * @param float $wait Seconds to wait for it.
     * @param int|null $releaseAfter Seconds until the next attempt if it is busy; null drops the job.
     */
    public function __construct(
        Lock|string $lock,
        private readonly float $wait = 0.0,
        private readonly ?int $releaseAfter = 5,
    ) {
        $this->lock = ($lock instanceof Decorator ? $lock->specs : null) ?? $lock;
    }

    /** @param callable(object): mixed $next */
    public function handle(object $command, callable $next): mixed
    {
        /** @var Locks $locks */
        $locks = Baton::getFacadeRoot();
        $lock = match (true) {
            is_string($this->lock) => $locks->named($this->lock),
            is_array($this->lock) => $locks->restore($this->lock),
            default => $this->lock,
        };
        // A queued listener or mail is wrapped in a command of Laravel's.
        $name = method_exists($command, 'displayName') ? (string) $command->displayName() : $command::class;
        $ifBusy = fn (\RuntimeException $busy) => $this->putBack(get_object_vars($command)['job'] ?? null, $busy);
        return Attempt::run($lock, $name, $this->wait, static fn (): mixed => $next($command), $ifBusy);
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
        Requeue::after($this->releaseAfter, $job);
    }
}
