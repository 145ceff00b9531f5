<?php

namespace Baton;

/** The lock stayed busy. The message names its holder. */
class TimeoutException extends AcquireException
{
}
