<?php

namespace Baton;

/** Thrown by an optimistic attempt to ask for another. */
class ConflictException extends \RuntimeException
{
}
