<?php

namespace Baton;

/** A holder or a waiter. Of another program's hold on Redis, only the name and the time left are known. */
final class Claim
{
    /** @var string */
    public $name;

    /** @var 'exclusive'|'shared'|'permit' */
    public $mode;

    /** @var bool */
    public $wide;

    /** @var int */
    public $permits;

    /** @var string|null */
    public $host;

    /** @var int|null */
    public $pid;

    /** @var string|null Where the application asked for the lock: a file or, with the line 0, a name. */
    public $file;

    /** @var int|null */
    public $line;

    /** @var float|null How long it has held, or waited. */
    public $seconds;

    /** @var float|null The seconds left of a hold on Redis. */
    public $lease;

    /**
     * For a waiter in Monitor::locks(), the held name that keeps its whole request out.
     *
     * @var string|null
     */
    public $blockedBy;
}
