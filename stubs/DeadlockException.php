<?php

namespace Baton;

/** The wait could never have ended. The message says why. */
class DeadlockException extends AcquireException
{
}
