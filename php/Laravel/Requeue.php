<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Illuminate\Container\Container;
use Illuminate\Contracts\Queue\Factory;
use Illuminate\Contracts\Queue\Job as JobContract;
use Illuminate\Queue\Jobs\Job;
use Illuminate\Queue\Queue;

/**
 * @internal Puts a job back without spending an attempt, which release() always does, and of which a
 * stock worker allows one. Every queue driver counts attempts by message, so this sends a new one.
 */
final class Requeue
{
    public static function after(int $seconds, JobContract $job): void
    {
        /** @var array{maxTries?: int|null}|null $payload */
        $payload = json_decode($job->getRawBody(), true);
        [$spent, $tries] = [$job->attempts() - 1, $payload['maxTries'] ?? null];
        // A new message must not win back what was spent, and a worker's --tries is not known here.
        if (!$job instanceof Job || $payload === null || ($spent > 0 && !is_int($tries))) {
            $job->release($seconds);
            return;
        }
        if (is_int($tries) && $tries > 0) {
            $payload['maxTries'] = max(1, $tries - $spent);
        }
        self::addHook();
        /** @var Factory $queues */
        $queues = app('queue');
        $queues->connection($job->getConnectionName())->later($seconds, self::class, $payload, $job->getQueue());
        $job->delete();
        // Only the flag, so that its chain and its batch wait, and a unique job stays unique.
        (new \ReflectionMethod(Job::class, 'release'))->invoke($job, $seconds);
    }

    /** No driver takes a finished payload with a delay, but each lets a hook replace the payload. */
    private static function addHook(): void
    {
        // Once for each application, since Laravel forgets the hooks between tests.
        $app = Container::getInstance();
        if (!$app->bound(self::class)) {
            $app->instance(self::class, new self());
            Queue::createPayloadUsing(static fn (mixed $connection, mixed $queue, array $payload): mixed
                => ($payload['job'] ?? null) === self::class ? $payload['data'] : []);
        }
    }
}
