<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Monitor;
use Baton\Support\Snapshot;

/** For a PDO connector: tells Baton when a transaction begins, reads and ends. Use it in a connector of your own. */
trait ReportsTransactions
{
    private ?Snapshot $snapshot = null;

    /** @param array<array-key, mixed> $bind */
    public function getPDOStatement(
        string $sql,
        array $bind = [],
        bool $master = false,
        bool $procedure = false,
    ): \PDOStatement {
        $this->snapshot()->notice($sql);
        try {
            return parent::getPDOStatement($sql, $bind, $master, $procedure);
        } catch (\Exception $failure) {
            throw $this->reportFailure($failure);
        }
    }

    public function startTrans(): void
    {
        parent::startTrans();
        if ($this->transTimes === 1) {
            $this->snapshot()->begin();
        }
    }

    public function startTransXa(string $xid): void
    {
        parent::startTransXa($xid);
        $this->snapshot()->begin();
    }

    public function commit(): void
    {
        if ($this->transTimes === 1) {
            DatabaseTransactions::current()?->assertHeld($this);
        }
        parent::commit();
        $this->reportEnd(committed: true);
    }

    public function rollback(): void
    {
        try {
            parent::rollback();
        } catch (\Exception $failure) {
            throw $this->reportFailure($failure);
        } finally {
            $this->reportEnd();
        }
    }

    public function commitXa(string $xid): void
    {
        parent::commitXa($xid);
        $this->reportEnd(committed: true);
    }

    public function rollbackXa(string $xid): void
    {
        parent::rollbackXa($xid);
        $this->reportEnd();
    }

    public function close(): static
    {
        parent::close();
        // A clone closes only its own references.
        if ($this->snapshot === Snapshot::of($this)) {
            $this->snapshot->isLost = false;
            $this->reportEnd();
        }
        return $this;
    }

    /** The ORM would repeat the statement on a new connection, where it would run without the lock. */
    protected function isBreak($e): bool
    {
        $pdo = $this->linkWrite ?? $this->linkID;
        return parent::isBreak($e) && !($pdo && extension_loaded('baton') && Monitor::hasLocks($pdo));
    }

    /** In a property, since cursor() reads through a clone of the connector. */
    private function snapshot(): Snapshot
    {
        return $this->snapshot ??= Snapshot::of($this);
    }

    private function reportFailure(\Exception $failure): \Exception
    {
        // Anchored, since the rest of a message can quote the application's data.
        $lost = '/^SQLSTATE\[(08|57P0|HY000\]: General error: (2006|2013|4031|7 no connection|7 server closed) )/';
        if (preg_match($lost, $failure->getMessage()) === 1) {
            $this->snapshot()->isLost = true;
        }
        return $failure;
    }

    private function reportEnd(bool $committed = false): void
    {
        if ($this->transTimes <= 0) {
            $this->snapshot()->end();
        }
        DatabaseTransactions::current()?->releaseEnded($committed);
    }
}
