<?php

declare(strict_types=1);

namespace Baton;

use Baton\Fallback\PlainLock;

function all(PlainLock ...$locks): Lock
{
    return PlainLock::all(...$locks);
}

function suspendWith(?callable $sleep): void
{
    PlainLock::$sleep = $sleep === null ? null : $sleep(...);
}
