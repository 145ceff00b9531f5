<?php

declare(strict_types=1);

namespace BatonBench;

use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;
use BatonTests\Support\SqlServer;

use function BatonTests\Support\freePort;

/** DatabaseMutex beside its peers, on the same work. Each public method is a section. */
final class DatabaseContests
{
    private const SERVERS = ['MariaDB' => MariaDb::class, 'PostgreSQL' => Postgres::class];
    private const LOAD = '16 processes on 2 hosts, 200 µs hold, 0 to 6 ms pause';

    public function __construct(
        private readonly Measure $measure,
        private readonly Report $report,
    ) {
    }

    public function busyOnDatabases(): void
    {
        $rows = [];
        foreach (self::SERVERS as $name => $class) {
            $url = self::withLockTable($server = new $class())->url();
            $rows += $this->measure->busy(self::each($name, $url, 2, 'DatabaseMutex', 'php-lock', 'Laravel'), 3);
            $proxy = Measure::delay($server->port, $port = freePort());
            $distant = self::each("$name 1 ms away", $server->url(port: $port), 2, 'DatabaseMutex', 'php-lock');
            $rows += $this->measure->busy($distant);
        }
        $this->report->table(__FUNCTION__, 'On a database: ' . self::LOAD, Outcome::COLUMNS, $rows);
    }

    public function requestsOnDatabases(): void
    {
        $rows = [];
        foreach (self::SERVERS as $name => $class) {
            $contenders = self::each($name, ($server = new $class())->url(), 1, 'DatabaseMutex', 'php-lock');
            $rows += $this->measure->busy($contenders, run: $this->measure->contendedByRequests(...));
        }
        $title = 'On a database, under FPM with persistent connections, a request for each turn: 16 processes';
        $this->report->table(__FUNCTION__, $title, Outcome::COLUMNS, $rows);
    }

    public function aloneOnDatabases(): void
    {
        $labels = [
            'DatabaseMutex', 'DatabaseMutex, Closure', 'DatabaseMutex, shared', 'DatabaseMutex, isHeld()', 'php-lock',
            'Laravel',
        ];
        $rows = array_fill_keys($labels, []);
        foreach (self::SERVERS as $class) {
            $url = self::withLockTable($server = new $class())->url();
            $locks = array_map(fn (string $it): \Closure => (new Contender($it, url: $url))->synchronizer(), $labels);
            // In turns, as the time of a round trip drifts.
            $runs = array_map(fn (): array => array_map($this->measure->alone(...), $locks), range(1, 7));
            foreach (Measure::medians($runs) as $at => $time) {
                $rows[$labels[$at]][] = $time;
            }
        }
        $columns = array_fill_keys(array_keys(self::SERVERS), 'ns');
        $this->report->table(__FUNCTION__, 'On a database: uncontended', $columns, $rows);
    }

    /** @return list<Contender> */
    private static function each(string $server, string $url, int $hosts, string ...$labels): array
    {
        return array_map(static fn (string $it) => new Contender("$it, $server", url: $url, hosts: $hosts), $labels);
    }

    /** Laravel's. */
    private static function withLockTable(SqlServer $server): SqlServer
    {
        $key = $server instanceof MariaDb ? '`key`' : '"key"';
        $columns = "$key VARCHAR(255) PRIMARY KEY, owner VARCHAR(255), expiration INT";
        (new \PDO($server->url()))->exec("CREATE TABLE cache_locks ($columns)");
        return $server;
    }
}
