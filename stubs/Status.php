<?php

namespace Baton;

/** Who holds a name and who waits for it, at one moment. */
final class Status
{
    /** @var string */
    public $name;

    /** @var list<Claim> */
    public $holders;

    /** @var list<Claim> In order of arrival. */
    public $waiters;
}
