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
    // The most that the transaction has done.
    private const NOTHING = 0;
    /** It fixes PostgreSQL's. So does any statement there, by the DEALLOCATE that PDO sends afterwards. */
    private const WRITE = 1;
    /** It fixes MySQL's, whose data dictionary is in InnoDB, but not MariaDB's. */
    private const DESCRIBE = 2;
    private const READ = 3;

    /** The first word, after comments and parentheses. */
    private const VERB = '~^(?:[\s(]++|/\*(?!M?!).*?\*/|(?:--|\#)[^\n]*+)*+(\w+)~s';
    private const STORED_READS = "SELECT 1 FROM information_schema.ROUTINES
            WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_TYPE = 'FUNCTION'
        UNION SELECT 1 FROM information_schema.TRIGGERS
            WHERE EVENT_OBJECT_SCHEMA = DATABASE() AND LOWER(ACTION_STATEMENT) REGEXP 'select|call'";

    /** @var \WeakMap<object, self>|null Static, which keeps the connections' passwords out of dumps. */
    private static ?\WeakMap $all = null;

    /** The framework's nesting level at which the transaction began; 0 if that was not seen, or it has ended. */
    public int $level = 0;
    /** For a bridge, which must add its hook to a connection only once. */
    public bool $isHooked = false;
    /** The connection broke. Its PDO goes on reporting a transaction. */
    public bool $isLost = false;
    private int $done = self::READ;
    /** @var array<array-key, Shape> The locks that guard no rows, and were taken after a statement. */
    private array $exempt = [];
    private readonly Isolation $isolation;

    private function __construct()
    {
        $this->isolation = new Isolation();
    }

    public static function of(object $connection): self
    {
        self::$all ??= new \WeakMap();
        return self::$all[$connection] ??= new self();
    }

    public function begin(int $level = 1): void
    {
        [$this->level, $this->exempt, $this->done, $this->isLost] = [$level, [], self::NOTHING, false];
        $this->isolation->begin();
    }

    public function end(): void
    {
        [$this->level, $this->exempt, $this->done] = [0, [], self::READ];
        $this->isolation->end();
    }

    public function notice(string $sql): void
    {
        $this->isolation->notice($sql);
        if ($this->done === self::READ) {
            return;
        }
        $found = [];
        $verb = preg_match(self::VERB, $sql, $found) === 1 ? strtolower($found[1]) : '';
        $this->done = max($this->done, match (preg_match('/\bselect\b/i', $sql) === 0 ? $verb : 'select') {
            'insert', 'update', 'delete', 'replace', 'set', 'pragma', 'savepoint', 'release', 'rollback' => self::WRITE,
            'show', 'describe' => self::DESCRIBE,
            default => self::READ,
        });
    }

    /** @param list<Shape> $specs */
    public function exempt(array $specs): void
    {
        foreach ($this->done === self::NOTHING ? [] : $specs as $spec) {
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

    public function isFixed(\PDO $pdo): bool
    {
        $least = match (self::server($pdo)) {
            'pgsql' => self::WRITE,
            'mysql' => self::DESCRIBE,
            default => self::READ,
        };
        return $this->done >= $least && $this->isolation->isStrict($pdo);
    }

    /**
     * In InnoDB, a write that runs a trigger or a function may have read through that. Only for a caller
     * that has its lock, since on MySQL the question fixes the snapshot too.
     */
    public function isFixedByStoredCode(\PDO $pdo): bool
    {
        $isInnoDb = in_array(self::server($pdo), ['mysql', 'mariadb'], true);
        if (!$isInnoDb || $this->done === self::NOTHING || !$this->isolation->isStrict($pdo)) {
            return false;
        }
        $this->done = max($this->done, self::DESCRIBE);
        $answer = $pdo->query(self::STORED_READS);
        return $answer === false || $answer->fetchAll() !== [];
    }

    private static function server(\PDO $pdo): string
    {
        $driver = (string) $pdo->getAttribute(\PDO::ATTR_DRIVER_NAME);
        $version = $driver === 'mysql' ? (string) $pdo->getAttribute(\PDO::ATTR_SERVER_VERSION) : '';
        return str_contains($version, 'MariaDB') ? 'mariadb' : $driver;
    }
}
