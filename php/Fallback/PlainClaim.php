<?php

declare(strict_types=1);

namespace Baton\Fallback;

/** @internal A claim on a name, and the files that stand for it. crates/flock/src/steps.rs is its twin. */
final class PlainClaim
{
    public const SHARED = 0;
    public const EXCLUSIVE = 1;
    /** In place of a group's number: the file must be had alone. */
    public const ALONE = -1;
    /** File systems allow 255 bytes, and a suffix has up to 15. */
    private const LONGEST_STEM = 240;

    /**
     * @param string|null $directory Null for the fake, which takes no files.
     * @param int $mode A larger number is so many permits.
     */
    public function __construct(
        public readonly ?string $directory,
        public readonly string $name,
        public readonly int $mode,
        public readonly bool $isWide = false,
    ) {
    }

    public function overlaps(self $other): bool
    {
        return $this->reaches($other) || $other->reaches($this);
    }

    /** Whether holding this gives all that $other asks for. */
    public function covers(self $other): bool
    {
        return $this->reaches($other) && ($this->isWide || !$other->isWide)
            && in_array($this->mode, [$other->mode, self::EXCLUSIVE], true);
    }

    /** @return array<string, int> The group to join on each file, by its path. */
    public function files(): array
    {
        if ($this->directory === null) {
            return [];
        }
        $own = $this->mode === self::EXCLUSIVE ? self::ALONE : $this->mode;
        $files = [$this->path($this->name, '.lock') => $own];
        $side = $this->mode === self::SHARED ? '@readers' : '@writers';
        for ($at = 0; ($at = strpos($this->name, ':', $at + 1)) !== false;) {
            $files[$this->path(substr($this->name, 0, $at), $side)] = 0;
        }
        if ($this->isWide) {
            $files[$this->path($this->name, '@writers')] = $own === self::ALONE ? $own : 1;
            $files += $own === self::ALONE ? [$this->path($this->name, '@readers') => $own] : [];
        }
        return $files;
    }

    /** @return iterable<string> The paths, of which a permit takes one. */
    public function slots(): iterable
    {
        for ($number = 0; $number < $this->mode; $number++) {
            yield $this->path($this->name, "@$this->mode-$number");
        }
    }

    private function reaches(self $other): bool
    {
        return $this->directory === $other->directory
            && ($this->isWide ? str_starts_with("$other->name:", "$this->name:") : $this->name === $other->name);
    }

    private function path(string $name, string $suffix): string
    {
        $stem = rawurlencode($name);
        $stem = strlen($stem) > self::LONGEST_STEM ? substr($stem, 0, 100) . '=' . hash('sha256', $name) : $stem;
        return "$this->directory/$stem$suffix";
    }
}
