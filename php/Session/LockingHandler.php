<?php

declare(strict_types=1);

namespace Baton\Session;

use Baton\Guard;
use Baton\Locks;

/** Wraps a session handler, and holds the session's lock from the read to the close. */
final class LockingHandler implements
    \SessionHandlerInterface,
    \SessionIdInterface,
    \SessionUpdateTimestampHandlerInterface
{
    /** @var array<string, Guard> By lock name. session_create_id() asks about a second id. */
    private array $guards = [];
    /** What validateId() met, for read() to throw. */
    private ?\Throwable $failure = null;

    /** @param float|null $timeout Seconds to wait for a session; null is the default of $locks. */
    public function __construct(
        private readonly \SessionHandlerInterface $inner,
        private readonly Locks $locks,
        private readonly ?float $timeout = null,
    ) {
    }

    public function open(string $path, string $name): bool
    {
        return $this->inner->open($path, $name);
    }

    // phpcs:ignore PSR1.Methods.CamelCapsMethodName
    public function create_sid(): string
    {
        return $this->inner instanceof \SessionIdInterface ? $this->inner->create_sid() : (string) session_create_id();
    }

    /** Under the lock, or a request that waited would revive a session that the holder has destroyed. */
    public function validateId(#[\SensitiveParameter] string $id): bool
    {
        try {
            $this->take($id);
            return $this->inner instanceof \SessionUpdateTimestampHandlerInterface
                ? $this->inner->validateId($id)
                : (string) $this->inner->read($id) !== '';
        } catch (\Throwable $failure) {
            // Thrown from here, it would make PHP send a new cookie, and so log the user out.
            $this->failure = $failure;
            return true;
        }
    }

    public function read(#[\SensitiveParameter] string $id): string|false
    {
        return $this->closingOnFailure(function () use ($id): string|false {
            if ($this->failure !== null) {
                throw $this->failure;
            }
            $this->take($id);
            return $this->inner->read($id);
        });
    }

    public function write(#[\SensitiveParameter] string $id, #[\SensitiveParameter] string $data): bool
    {
        return $this->change($id, fn (): bool => $this->inner->write($id, $data));
    }

    public function updateTimestamp(#[\SensitiveParameter] string $id, #[\SensitiveParameter] string $data): bool
    {
        return $this->change($id, fn (): bool => $this->inner instanceof \SessionUpdateTimestampHandlerInterface
            ? $this->inner->updateTimestamp($id, $data)
            : $this->inner->write($id, $data));
    }

    public function destroy(#[\SensitiveParameter] string $id): bool
    {
        return $this->change($id, fn (): bool => $this->inner->destroy($id));
    }

    /** If it throws, PHP leaves the session open, so the lock stays. */
    public function gc(int $max_lifetime): int|false
    {
        return $this->inner->gc($max_lifetime);
    }

    /** The inner handler first, as it may not write until then. */
    public function close(): bool
    {
        [$guards, $this->guards, $this->failure] = [$this->guards, [], null];
        try {
            return $this->inner->close();
        } finally {
            foreach ($guards as $guard) {
                $guard->release();
            }
        }
    }

    /** It enters anew even if it has a Guard, which a worker runtime may have ended with an earlier request. */
    private function take(#[\SensitiveParameter] string $id): Guard
    {
        $name = self::lockName($id);
        return $this->guards[$name] = $this->locks->lock($name, $this->timeout, guardsRows: false)->acquire();
    }

    /** @param \Closure(): bool $change */
    private function change(#[\SensitiveParameter] string $id, \Closure $change): bool
    {
        return $this->closingOnFailure(function () use ($id, $change): bool {
            ($this->guards[self::lockName($id)] ?? $this->take($id))->assertHeld();
            return $change();
        });
    }

    /**
     * PHP calls no handler while an exception is on its way, not even close().
     *
     * @template T
     * @param \Closure(): T $step
     * @return T
     */
    private function closingOnFailure(\Closure $step): mixed
    {
        try {
            return $step();
        } catch (\Throwable $failure) {
            try {
                $this->close();
            } catch (\Throwable) {
                // The first failure is the cause.
            }
            throw $failure;
        }
    }

    /** The id lets anybody in as the user, and names show in listings and logs. */
    private static function lockName(#[\SensitiveParameter] string $id): string
    {
        return 'session:' . substr(hash('sha256', $id), 0, 32);
    }
}
