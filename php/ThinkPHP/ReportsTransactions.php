<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Support\Snapshot;

/** For a PDO connector: tells Baton when a transaction begins, reads and ends. Use it in a connector of your own. */
trait ReportsTransactions
{
    /** @param array<array-key, mixed> $bind */
    public function getPDOStatement(
        string $sql,
        array $bind = [],
        bool $master = false,
        bool $procedure = false,
    ): \PDOStatement {
        Snapshot::of($this)->notice($sql);
        return parent::getPDOStatement($sql, $bind, $master, $procedure);
    }

    public function startTrans(): void
    {
        parent::startTrans();
        if ($this->transTimes === 1) {
            Snapshot::of($this)->begin();
        }
    }

    public function startTransXa(string $xid): void
    {
        parent::startTransXa($xid);
        Snapshot::of($this)->begin();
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
        $this->reportEnd();
        return $this;
    }

    private function reportEnd(bool $committed = false): void
    {
        if ($this->transTimes <= 0) {
            Snapshot::of($this)->end();
        }
        DatabaseTransactions::current()?->releaseEnded($committed);
    }
}
