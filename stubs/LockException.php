<?php

namespace Baton;

/** Something went wrong with a lock. */
class LockException extends \RuntimeException
{
}
