<?php

namespace Baton;

/** Every one of the locks, or none, without a deadlock whatever order callers name them in. */
function all(Lock ...$locks): Lock
{
}

/**
 * Lets Fibers and coroutines wait for a lock without blocking their thread, until the request ends.
 *
 * @param (callable(float): mixed)|null $sleep Suspends the caller for that many seconds.
 */
function suspendWith(?callable $sleep): void
{
}
