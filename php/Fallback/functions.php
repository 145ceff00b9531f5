<?php

declare(strict_types=1);

namespace Baton;

use Baton\Fallback\MissingExtension;

function all(Lock ...$locks): Lock
{
    throw MissingExtension::error();
}

function suspendWith(?callable $sleep): void
{
    throw MissingExtension::error();
}
