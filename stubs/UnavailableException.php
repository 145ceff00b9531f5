<?php

namespace Baton;

/** Redis, the lock table or the file cannot be used. */
class UnavailableException extends AcquireException
{
}
