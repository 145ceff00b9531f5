<?php

declare(strict_types=1);

namespace Baton\Testing;

use Baton\Fallback\FreeLock;
use Baton\Mutex;
use Baton\Support\Decorator;

/** A lock from FakeLocks. It is free unless the test has made one of its names busy. */
final class FakeLock extends Decorator
{
    /** @param list<array{name: string, shared: bool, wide: bool}> $claims */
    public function __construct(private readonly FakeLocks $locks, public readonly array $claims)
    {
        // Only the extension can make its Guard, so it gets a name that nobody else has.
        $name = 'fake:' . bin2hex(random_bytes(16));
        parent::__construct(extension_loaded('baton') ? new Mutex($name) : new FreeLock());
    }

    public function shared(): self
    {
        return $this->with(shared: true);
    }

    public function wide(): self
    {
        return $this->with(wide: true);
    }

    protected function enter(?float $timeout): void
    {
        $this->locks->enter($this->claims);
    }

    private function with(bool $shared = false, bool $wide = false): self
    {
        $claims = [];
        foreach ($this->claims as ['name' => $name, 'shared' => $wasShared, 'wide' => $wasWide]) {
            $claims[] = ['name' => $name, 'shared' => $shared || $wasShared, 'wide' => $wide || $wasWide];
        }
        return new self($this->locks, $claims);
    }
}
