<?php

declare(strict_types=1);

namespace BatonExamples;

use Baton\Lock;
use PDO;

/** A database connection: to DSN if that is set, else to an SQLite file of this run. */
final class Database
{
    private static ?string $file = null;
    public readonly PDO $pdo;

    public function __construct()
    {
        $dsn = getenv('DSN') ?: 'sqlite:' . self::file();
        $this->pdo = new PDO($dsn, getenv('DB_USER') ?: null, getenv('DB_PASSWORD') ?: null);
        if (str_starts_with($dsn, 'sqlite:')) {
            $this->pdo->exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF');
        }
    }

    private static function file(): string
    {
        if (self::$file === null) {
            [$file, $creator] = [(string) tempnam(sys_get_temp_dir(), 'baton'), getmypid()];
            register_shutdown_function(
                static fn (): array => $creator === getmypid() ? array_map(unlink(...), glob("$file*") ?: []) : [],
            );
            self::$file = $file;
        }
        return self::$file;
    }

    public static function create(string $table, string $columns, string ...$rows): void
    {
        $db = new self();
        $db->run("DROP TABLE IF EXISTS $table");
        $db->run("CREATE TABLE $table ($columns)");
        foreach ($rows as $row) {
            $db->run("INSERT INTO $table VALUES ($row)");
        }
    }

    /** Returns the number of rows changed. */
    public function run(string $sql, int ...$values): int
    {
        return $this->execute($sql, $values)->rowCount();
    }

    public function number(string $sql, int ...$values): int
    {
        return (int) $this->execute($sql, $values)->fetchColumn();
    }

    /** @param array<int> $values */
    private function execute(string $sql, array $values): \PDOStatement
    {
        $statement = $this->pdo->prepare($sql) ?: throw new \RuntimeException("Cannot prepare $sql");
        $statement->execute($values);
        return $statement;
    }
}

/** Whether the example was started with --unlocked, to show what goes wrong. */
function isUnlocked(): bool
{
    return array_key_exists('unlocked', getopt('', ['unlocked']) ?: []);
}

/** The lock, or with --unlocked one that is always free. */
function unlessUnlocked(Lock $lock): Lock
{
    return isUnlocked() ? \Baton\all() : $lock;
}

/** Prints a figure, and exits with 1 if it is not the expected one. */
function report(string $what, int $found, int $expected): void
{
    echo "$what: $found", $found === $expected ? "\n" : " (WRONG, expected $expected)\n";
    if ($found !== $expected) {
        exit(1);
    }
}
