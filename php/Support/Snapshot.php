<?php

declare(strict_types=1);

namespace Baton\Support;

/**
 * @internal Whether a connection's transaction has fixed the snapshot that its later reads will see.
 *
 * No server tells an ordinary user that, so it follows from the statements that the framework sends.
 * What may have fixed a snapshot counts as having done so, and so does a transaction whose start was not seen.
 *
 * @phpstan-import-type Shape from Spec
 */
final class Snapshot
{
    /** The first word, after comments and parentheses. */
    private const VERB = '~^(?:[\s(]++|/\*(?!M?!).*?\*/|(?:--|\#)[^\n]*+)*+(\w+)~s';
    /** These read no rows or, in InnoDB, work on the latest, as a locking read does. */
    private const NO_READS = [
        'insert', 'update', 'delete', 'replace',
        'set', 'show', 'describe', 'pragma', 'savepoint', 'release', 'rollback',
    ];
    private const LOCKING = '/\s(for\s+(update|share)|lock\s+in\s+share\s+mode)(\s+nowait|\s+skip\s+locked)?[\s;]*$/i';

    /** @var \WeakMap<object, self>|null Static, which keeps the connections' passwords out of dumps. */
    private static ?\WeakMap $all = null;

    /** The framework's nesting level at which the transaction began; 0 if that was not seen, or it has ended. */
    public int $level = 0;
    /** For a bridge, which must add its hook to a connection only once. */
    public bool $isHooked = false;
    /** @var array<array-key, Shape> The locks that guard no rows, and were taken after it may have been fixed. */
    private array $exempt = [];
    private bool $hasRead = true;
    /** On PostgreSQL any statement fixes it, if only by the DEALLOCATE that PDO sends afterwards. */
    private bool $hasQueried = true;
    /** Whether it runs at REPEATABLE READ or stricter, once that is known. */
    private ?bool $isStrict = null;
    /** What MySQL's SET TRANSACTION has chosen for the next one, which no variable shows. */
    private ?bool $isNextStrict = null;

    public static function of(object $connection): self
    {
        self::$all ??= new \WeakMap();
        return self::$all[$connection] ??= new self();
    }

    public function begin(int $level = 1): void
    {
        [$this->level, $this->exempt, $this->hasRead, $this->hasQueried] = [$level, [], false, false];
        [$this->isStrict, $this->isNextStrict] = [$this->isNextStrict, null];
    }

    public function end(): void
    {
        [$this->level, $this->exempt, $this->hasRead, $this->hasQueried, $this->isStrict] = [0, [], true, true, null];
    }

    public function notice(string $sql): void
    {
        $found = [];
        if (preg_match('/^\s*set\s+(\w+\s+)?transaction\s[^;]*?isolation\s+level\s+(\w+)/i', $sql, $found) === 1) {
            $this->noticeIsolation($found[1] === '', strcasecmp($found[2], 'read') !== 0);
        } elseif ($this->isNextStrict === false) {
            // This statement may be the next transaction.
            $this->isNextStrict = null;
        }
        if ($this->hasRead) {
            return;
        }
        $verb = preg_match(self::VERB, $sql, $found) === 1 ? strtolower($found[1]) : '';
        $selects = preg_match_all('/\bselect\b/i', $sql, $found);
        $isHarmless = $verb === 'select'
            ? $selects === 1 && preg_match(self::LOCKING, $sql) === 1
            : $selects === 0 && in_array($verb, self::NO_READS, true);
        [$this->hasQueried, $this->hasRead] = [true, !$isHarmless];
    }

    /** @param list<Shape> $specs */
    public function exempt(array $specs): void
    {
        foreach ($specs as $spec) {
            $this->exempt[($spec['wide'] ? 'wide ' : 'name ') . $spec['name']] = $spec;
        }
    }

    /**
     * Whether a hold on these may have come too late for their rows.
     *
     * @param list<Shape>|null $specs
     */
    public function hasExempted(?array $specs): bool
    {
        foreach ($this->exempt as $exempt) {
            foreach ($specs ?? [$exempt] as $spec) {
                if (Spec::overlap($exempt, $spec)) {
                    return true;
                }
            }
        }
        return false;
    }

    public function mayBeFixed(\PDO $pdo): bool
    {
        return $pdo->getAttribute(\PDO::ATTR_DRIVER_NAME) === 'pgsql' ? $this->hasQueried : $this->hasRead;
    }

    /** It may ask the server, once for each transaction. */
    public function isFixed(\PDO $pdo): bool
    {
        if (!$this->mayBeFixed($pdo)) {
            return false;
        }
        try {
            $isStrict = $this->isStrict ?? self::askIfStrict($pdo);
        } catch (\PDOException) {
            return true;
        }
        $this->isStrict = $this->level === 0 ? null : $isStrict;
        return $isStrict;
    }

    private function noticeIsolation(bool $isForOneTransaction, bool $isStrict): void
    {
        if ($this->level === 0) {
            $this->isNextStrict = $isForOneTransaction ? $isStrict : null;
        } else {
            // A change of the session's level hides the one at which this transaction runs.
            $this->isStrict = $isForOneTransaction ? $isStrict : $this->isStrict ?? true;
        }
    }

    private static function askIfStrict(\PDO $pdo): bool
    {
        $query = match ($pdo->getAttribute(\PDO::ATTR_DRIVER_NAME)) {
            'mysql' => "SHOW SESSION VARIABLES WHERE Variable_name IN ('transaction_isolation', 'tx_isolation')",
            'pgsql' => 'SHOW transaction_isolation',
            'sqlsrv', 'dblib' => "SELECT IIF(transaction_isolation_level < 3, 'read', 'strict') "
                . 'FROM sys.dm_exec_sessions WHERE session_id = @@SPID',
            'sqlite' => true,
            // As Oracle, unless it is told otherwise.
            default => false,
        };
        if (is_bool($query)) {
            return $query;
        }
        $answer = $pdo->query($query);
        $row = Config::asArray($answer === false ? null : $answer->fetch(\PDO::FETCH_NUM));
        // READ COMMITTED and READ UNCOMMITTED are the levels without a lasting snapshot.
        return stripos((string) array_pop($row), 'read') !== 0;
    }
}
