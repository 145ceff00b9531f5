<?php

namespace BatonTests\Torture;

/** A checker has seen a guarantee broken. */
final class Violation extends \Exception
{
}
