<?php

namespace Baton;

/** The lock was not taken, and the code did not run. */
class AcquireException extends LockException
{
}
