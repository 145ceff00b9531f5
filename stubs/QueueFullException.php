<?php

namespace Baton;

/** As many as maxWaiters were waiting already. */
class QueueFullException extends AcquireException
{
}
