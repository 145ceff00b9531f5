<?php

namespace BatonTests\Torture\Nemesis;

use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;
use BatonTests\Support\Process;
use BatonTests\Support\SqlServer;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Violation;

use function BatonTests\Support\now;
use function BatonTests\Support\scratch;

/** Harms a database and its clients on two hosts. It allows no overlap, and no loss but that of a session it ended. */
final class DatabaseNemesis
{
    public const SERVERS = ['MySQL' => MariaDb::class, 'PostgreSQL' => Postgres::class];
    public const FAULTS = ['killed sessions', 'cancelled statements', 'restart', 'killed clients', 'paused clients'];

    private readonly SqlServer $server;
    private readonly string $directory;
    private array $clients = [];
    /** The times at which each session was killed, and from and to which the server was down. */
    private array $kills = [];
    private array $outages = [];
    private int $read = 0;
    private array $figures = ['sections' => 0, 'LockLostExceptions' => 0];

    public function __construct(string $kind, private readonly array $faults, int $seed, private ?Flaw $flaw = null)
    {
        mt_srand($seed);
        [$this->server, $this->directory] = [new (self::SERVERS[$kind])(), scratch()];
        touch("$this->directory/log");
        (new \PDO($this->server->url()))->exec('CREATE TABLE steps (name CHAR(1), n INT, PRIMARY KEY (name, n))');
        array_map($this->start(...), range(0, 7));
    }

    /** @return array<string, int> The figures. */
    public function run(\Closure $afterEach): array
    {
        $this->awaitProgress();
        foreach ($this->faults as $fault) {
            for ($i = $fault === 'restart' ? 9 : 0; $i < 10; $i++) {
                $this->inflict($fault);
                usleep(mt_rand(0, 30_000));
            }
            $this->awaitProgress();
            $afterEach();
        }
        return $this->figures + ['updates' => (int) $this->server->column('SELECT COUNT(*) FROM steps')[0]];
    }

    private function start(int $number)
    {
        [$url, $log, $seed, $flaw] = [$this->server->url(), "$this->directory/log", mt_rand(), $this->flaw];
        $host = ['baton.table' => "$this->directory/table" . $number % 2];
        $this->clients[$number] = Process::php(fn () => (new DatabaseClient($url, $log, $seed, $flaw))->run(), $host);
    }

    private function inflict(string $fault)
    {
        [$number, $sessions, $start] = [array_rand($this->clients), $this->server->sessions() ?: [0], now()];
        $session = $sessions[array_rand($sessions)];
        switch ($fault) {
            case 'killed sessions':
                $this->kills[$session] = $start;
                return $session && $this->server->kill($session);
            case 'cancelled statements':
                return array_map($this->server->interrupt(...), array_filter($sessions));
            case 'restart':
                $this->server->crash();
                $this->server->start();
                return $this->outages[] = [$start, now()];
            case 'killed clients':
                $this->clients[$number]->kill();
                return $this->start($number);
            case 'paused clients':
                $this->clients[$number]->signal(Process::STOP);
                usleep(mt_rand(0, mt_rand(0, 9) ? 100_000 : 1_500_000));
                return $this->clients[$number]->signal(Process::CONTINUE);
        }
    }

    private function awaitProgress()
    {
        $this->judge();
        $lacking = array_fill_keys(DatabaseClient::NAMES, 10);
        for ($end = now() + Clients::RECOVERY; max($lacking) > 0; usleep(20_000)) {
            now() < $end || throw new Violation('Stuck: nobody gets ' . array_search(max($lacking), $lacking));
            foreach ($this->judge() as $name) {
                $lacking[$name]--;
            }
        }
        foreach ($this->clients as $client) {
            $client->isRunning() || throw new Violation('A client ended: ' . $client->log());
        }
    }

    /** Returns the names of the sections that were held throughout, since the last call. */
    private function judge(): array
    {
        $lines = explode("\n", file_get_contents("$this->directory/log", offset: $this->read));
        $held = [];
        foreach (array_slice($lines, 0, -1) as $line) {
            $this->read += strlen($line) + 1;
            [$event, $details] = json_decode($line);
            $event === 'violation' && throw new Violation($details);
            $event === 'held' ? $held[] = $details : $this->judgeLoss(...$details);
            $this->figures[$event === 'held' ? 'sections' : 'LockLostExceptions']++;
        }
        return $held;
    }

    private function judgeLoss(int $session, float $asked, float $ended, string $message)
    {
        $outages = array_filter($this->outages, fn ($outage) => $asked <= $outage[1] && $outage[0] <= $ended);
        if (!$outages && ($this->kills[$session] ?? INF) > $ended) {
            throw new Violation("Needless loss in session $session: $message");
        }
    }
}
