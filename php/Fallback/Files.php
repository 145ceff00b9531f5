<?php

declare(strict_types=1);

namespace Baton\Fallback;

use Baton\Support\Text;
use Baton\UnavailableException;

/**
 * @internal The locked files of some claims. It has no destructor, since PHP calls those before it writes
 * the session: the files close when the last reference goes.
 */
final class Files
{
    /** How often one try meets others who replace a file or change its group before it gives up. */
    private const TRIES = 3;

    /** @var array<string, resource> By path. */
    private array $streams = [];

    /**
     * All of them, or null.
     *
     * @param list<PlainClaim> $claims
     * @param string $blocked The file that was in the way. It is tried first, so that a waiter disturbs nobody.
     */
    public static function tryToTake(array $claims, string &$blocked): ?self
    {
        [$files, $groups, $permits] = [new self(), [], []];
        foreach ($claims as $claim) {
            foreach ($claim->files() as $path => $group) {
                $groups[$path] = ($groups[$path] ?? $group) === $group ? $group : PlainClaim::ALONE;
            }
            $permits += $claim->mode > 1 ? ["$claim->directory/$claim->name" => $claim] : [];
        }
        ksort($groups, SORT_STRING);
        foreach (array_intersect_key($groups, [$blocked => 0]) + $groups as $path => $group) {
            if (!$files->join($path, $group)) {
                $blocked = $path;
                return null;
            }
        }
        foreach ($permits as $claim) {
            foreach ($claim->slots() as $path) {
                if ($files->join($path, PlainClaim::ALONE)) {
                    continue 2;
                }
            }
            return null;
        }
        return $files;
    }

    /** False if a file was deleted or replaced, so that another process could lock its successor. */
    public function areInPlace(): bool
    {
        foreach ($this->streams as $path => $stream) {
            if (!self::isAt($path, $stream)) {
                return false;
            }
        }
        return true;
    }

    /** Closing is not enough while a forked child has the files open. */
    public function unlock(): void
    {
        foreach ($this->streams as $stream) {
            flock($stream, LOCK_UN);
        }
    }

    /** A group shares the file, whose size is its number. Only who has the file alone may change that. */
    private function join(string $path, int $group): bool
    {
        for ($try = 0; $try < self::TRIES; $try++) {
            $stream = @fopen($path, 'ce') ?: @fopen($path, 're') ?: throw self::failed('open', $path);
            if (!self::lock($path, $stream, $group === PlainClaim::ALONE ? LOCK_EX : LOCK_SH)) {
                return false;
            }
            if (!self::isAt($path, $stream)) {
                continue;
            }
            if ($group === PlainClaim::ALONE || (fstat($stream) ?: ['size' => null])['size'] === $group) {
                $this->streams[$path] = $stream;
                return true;
            }
            flock($stream, LOCK_UN);
            if (self::lock($path, $stream, LOCK_EX) && !@ftruncate($stream, max(0, $group))) {
                throw self::failed('write to', $path);
            }
            fclose($stream);
        }
        return false;
    }

    /**
     * @param resource $stream
     * @param 1|2 $operation
     */
    private static function lock(string $path, mixed $stream, int $operation): bool
    {
        $isBusy = 0;
        // Windows does not tell why it has failed.
        return flock($stream, $operation | LOCK_NB, $isBusy)
            || ($isBusy === 1 || PHP_OS_FAMILY === 'Windows' ? false : throw self::failed('lock', $path));
    }

    /** @param resource $stream */
    private static function isAt(string $path, mixed $stream): bool
    {
        clearstatcache();
        return @fileinode($path) === (fstat($stream) ?: ['ino' => null])['ino'];
    }

    private static function failed(string $verb, string $path): UnavailableException
    {
        return new UnavailableException(sprintf('Cannot %s the lock file %s.', $verb, Text::quote($path)));
    }
}
