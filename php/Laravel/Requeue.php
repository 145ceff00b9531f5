<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Illuminate\Container\Container;
use Illuminate\Contracts\Queue\Factory;
use Illuminate\Contracts\Queue\Job as JobContract;
use Illuminate\Queue\Jobs\Job;
use Illuminate\Queue\Jobs\SqsJob;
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
        $isUnknown = $payload === null || ($spent > 0 && !is_int($tries));
        // On SQS, a new message takes no delay in a FIFO queue, and elsewhere one of 900 s at most.
        if (!$job instanceof Job || $isUnknown || str_ends_with($job->getQueue(), '.fifo')) {
            $job->release($seconds);
            return;
        }
        if (is_int($tries) && $tries > 0) {
            $payload['maxTries'] = max(1, $tries - $spent);
        }
        $delay = $job instanceof SqsJob ? min($seconds, 900) : $seconds;
        self::addHook();
        /** @var Factory $queues */
        $queues = app('queue');
        $queues->connection($job->getConnectionName())->later($delay, self::class, $payload, $job->getQueue());
        // Second, so that a worker which is killed in between loses no job.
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
