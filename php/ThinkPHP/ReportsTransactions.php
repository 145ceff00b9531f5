<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

/** For a PDO connector: releases the locks of a transaction when it ends. Use it in a connector of your own. */
trait ReportsTransactions
{
    public function commit(): void
    {
        if ($this->transTimes === 1) {
            DatabaseTransactions::current()?->assertHeld($this);
        }
        parent::commit();
        DatabaseTransactions::current()?->releaseEnded(committed: true);
    }

    public function rollback(): void
    {
        try {
            parent::rollback();
        } finally {
            DatabaseTransactions::current()?->releaseEnded();
        }
    }

    public function commitXa(string $xid): void
    {
        parent::commitXa($xid);
        DatabaseTransactions::current()?->releaseEnded(committed: true);
    }

    public function rollbackXa(string $xid): void
    {
        parent::rollbackXa($xid);
        DatabaseTransactions::current()?->releaseEnded();
    }

    public function close(): static
    {
        parent::close();
        DatabaseTransactions::current()?->releaseEnded();
        return $this;
    }
}
