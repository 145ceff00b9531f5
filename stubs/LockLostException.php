<?php

namespace Baton;

/** The code ran, but not wholly under the lock. What it threw is getPrevious(). */
class LockLostException extends LockException
{
    /** What the code returned. */
    public function getResult(): mixed
    {
        return null;
    }
}
