<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\QueueFullException;

/** @internal What an HTTP client is told of a busy lock. It names neither the lock nor its holder. */
final class Busy
{
    public const MESSAGE = 'Another request is working on this. Try again shortly.';
    public const HEADERS = ['Retry-After' => '1'];

    public static function status(\Throwable $busy, int $forTimeout = 409): int
    {
        return $busy instanceof QueueFullException ? 429 : $forTimeout;
    }
}
