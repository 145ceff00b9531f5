<?php

declare(strict_types=1);

namespace Baton\Symfony;

use Baton\Lock;
use Baton\LockException;
use Baton\Locks;
use Baton\Monitor;
use Baton\Support\TransactionalLock;
use Baton\Testing\FakeLock;
use Symfony\Component\Lock\BlockingSharedLockStoreInterface;
use Symfony\Component\Lock\BlockingStoreInterface;
use Symfony\Component\Lock\Exception\LockConflictedException;
use Symfony\Component\Lock\Exception\LockReleasingException;
use Symfony\Component\Lock\Key;

/** A Symfony Lock store on Baton's queue. As with FlockStore, a lock lasts as long as its Key, whatever its TTL. */
final class BatonStore implements BlockingStoreInterface, BlockingSharedLockStoreInterface
{
    /** Of this store alone, since a CombinedStore gives one Key to several. */
    private readonly string $stateKey;

    /** @param float $timeout Seconds that a blocking acquire waits. */
    public function __construct(private readonly Locks $locks = new Locks(), private readonly float $timeout = INF)
    {
        if (!($timeout >= 0)) {
            throw new \ValueError('The timeout of a BatonStore must be 0 or more seconds.');
        }
        $this->stateKey = self::class . bin2hex(random_bytes(8));
    }

    public function save(Key $key): void
    {
        $this->take($key, true, 0.0);
    }

    public function saveRead(Key $key): void
    {
        $this->take($key, false, 0.0);
    }

    public function waitAndSave(Key $key): void
    {
        $this->take($key, true, $this->timeout);
    }

    public function waitAndSaveRead(Key $key): void
    {
        $this->take($key, false, $this->timeout);
    }

    public function exists(Key $key): bool
    {
        return $this->holdOf($key)?->isHeld() ?? false;
    }

    /** The extension renews a hold by itself, so this only finds out whether it is still there. */
    public function putOffExpiration(Key $key, float $ttl): void
    {
        if (!$this->exists($key)) {
            throw new LockConflictedException('The Key does not hold its lock.');
        }
    }

    public function delete(Key $key): void
    {
        $hold = $this->holdOf($key);
        $key->removeState($this->stateKey);
        try {
            $hold?->release();
        } catch (LockException $lost) {
            throw new LockReleasingException($lost->getMessage(), 0, $lost);
        }
    }

    private function take(Key $key, bool $toWrite, float $timeout): void
    {
        $hold = $this->holdOf($key) ?? $this->newHold("$key");
        try {
            $toWrite ? $hold->write($timeout) : $hold->read($timeout);
        } catch (LockException $failure) {
            throw Failures::of($failure);
        }
        $key->setState($this->stateKey, $hold);
        $key->markUnserializable();
    }

    private function holdOf(Key $key): ?Hold
    {
        /** @var Hold|null */
        return $key->hasState($this->stateKey) ? $key->getState($this->stateKey) : null;
    }

    private function newHold(string $name): Hold
    {
        return new Hold($this->lock($name), $this->lock("$name#writer"));
    }

    /** Each hold of it is a new owner, and no transaction keeps it: the Key alone decides how long it lasts. */
    private function lock(string $name): Lock
    {
        $lock = $this->locks->lock($name);
        return $lock instanceof FakeLock ? $lock : Monitor::nonReentrant(TransactionalLock::unwrap($lock));
    }
}
