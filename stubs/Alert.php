<?php

namespace Baton;

/** Something about a lock that people should know. */
final class Alert
{
    /** @var 'slow_wait'|'slow_hold'|'timeout'|'deadlock'|'lost'|'dead_holder' */
    public $kind;

    /** @var string The lock's name, or its file's path. */
    public $name;

    /** @var string One printable line. */
    public $message;

    /** @var float|null How long the wait or the hold lasted, where that is known. */
    public $seconds;
}
