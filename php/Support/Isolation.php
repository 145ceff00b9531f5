<?php

declare(strict_types=1);

namespace Baton\Support;

/**
 * @internal Whether a connection's transaction is strict: at REPEATABLE READ or above, where a snapshot lasts.
 *
 * MySQL shows only the session's level, so this also follows the statements that set another.
 */
final class Isolation
{
    private bool $isRunning = false;
    /** What the server said in this transaction. */
    private ?bool $answer = null;
    /** What a statement has chosen for this transaction, and for the next. */
    private ?bool $chosen = null;
    private ?bool $next = null;

    public function begin(): void
    {
        [$this->isRunning, $this->answer, $this->chosen, $this->next] = [true, null, $this->next, null];
    }

    public function end(): void
    {
        [$this->isRunning, $this->answer, $this->chosen] = [false, null, null];
    }

    public function notice(string $sql): void
    {
        if (preg_match('/^\s*set\s[^;]*isolation/i', $sql) !== 1) {
            // This statement may itself be the next transaction.
            $this->next = $this->next === true ? true : null;
        } elseif ($this->isRunning) {
            // The session's new level hides the one at which this transaction runs.
            $this->chosen ??= $this->answer ?? true;
        } elseif (preg_match('/repeatable|serializable/i', $sql) === 1) {
            $this->next = preg_match('/\bsession\b/i', $sql) === 1 ? null : true;
        } else {
            $this->next = preg_match('/^\s*set\s+transaction\s/i', $sql) === 1 ? false : null;
        }
    }

    /** It may ask the server, once for each transaction. */
    public function isStrict(\PDO $pdo): bool
    {
        $driver = (string) $pdo->getAttribute(\PDO::ATTR_DRIVER_NAME);
        $chosen = $this->isRunning ? $this->chosen : ($this->next === true ? true : null);
        if ($chosen !== null && !in_array($driver, ['pgsql', 'sqlsrv', 'dblib'], true)) {
            return $chosen;
        }
        try {
            $answer = $this->answer ?? self::ask($pdo, $driver);
        } catch (\PDOException) {
            return true;
        }
        $this->answer = $this->isRunning ? $answer : null;
        return $answer;
    }

    private static function ask(\PDO $pdo, string $driver): bool
    {
        $query = match ($driver) {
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
