<?php

declare(strict_types=1);

namespace Baton\Support;

/** @internal A request that does not say what to lock. The code is the HTTP status; the message is for the client. */
final class BadRequest extends \RuntimeException
{
}
