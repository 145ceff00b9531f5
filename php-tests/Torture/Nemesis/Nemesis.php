<?php

namespace BatonTests\Torture\Nemesis;

use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Violation;

use function BatonTests\Support\now;

/** Does one harm after another to a set of servers and its clients, and lets them recover in between. */
final class Nemesis
{
    public const FAULTS = [
        'crash of a primary', 'planned failover', 'empty restart of a primary', 'restart of a replica',
        'resharding, or restart of a Sentinel', 'closed connections', 'paused holders', 'killed holder',
    ];
    public const PARTITIONS = ['primary cut from clients', 'replies lost'];
    /** A primary goes on believing that it is one. Only `?replicas=1` promises to withstand these. */
    public const SPLIT_BRAINS = ['paused primary', 'primary cut from servers', 'primary cut from all'];

    private const CLIENTS = 6;
    private const RECOVERY = 60;

    private readonly ?Network $network;
    private readonly Servers $servers;
    private readonly Store $store;
    private array $clients = [];
    private int $promotions = 0;

    /** @param list<string> $faults In order. For a partition, run it through Network::WRAPPER. */
    public function __construct(
        string $kind,
        private readonly string $options,
        private readonly array $faults,
        private readonly int $seed,
        private readonly ?Flaw $flaw = null,
    ) {
        $this->network = self::needsNetwork($faults) ? new Network() : null;
        $this->servers = new Servers($kind, $this->network);
        $this->store = Store::start();
    }

    public static function needsNetwork(array $faults): bool
    {
        return (bool) array_intersect($faults, [...self::PARTITIONS, ...self::SPLIT_BRAINS]);
    }

    /** @return array<string, int> The figures. */
    public function run(\Closure $afterEach): array
    {
        mt_srand($this->seed);
        array_map($this->startClient(...), range(1, self::CLIENTS));
        $this->awaitProgress();
        foreach ($this->faults as $number => $fault) {
            try {
                $this->inflict($fault, Client::NAMES[array_rand(Client::NAMES)]);
                $this->network?->heal();
                $this->servers->awaitHealth();
                $this->awaitProgress();
            } catch (Violation $violation) {
                throw new Violation($violation->getMessage() . "\nThat was at fault $number, $fault.");
            }
            $afterEach();
        }
        $this->finish();
        return ['faults' => count($this->faults), 'promotions' => $this->promotions] + $this->store->figures();
    }

    private function inflict(string $fault, string $name)
    {
        $replica = $this->servers->replicaOf($primary = $this->servers->primaryOf($name));
        match ($fault) {
            'crash of a primary' => $primary->process->kill(),
            'planned failover' => $this->servers->failOverTo($replica),
            'empty restart of a primary' => $primary->restart(),
            'restart of a replica' => $replica->restart(),
            'resharding, or restart of a Sentinel' => $this->servers->rearrange($name),
            'closed connections' => $this->closeConnections($primary),
            'paused holders' => $this->pauseHolders(),
            'killed holder' => $this->killHolder(),
            'primary cut from clients' => $this->network->cutFromClients($primary),
            'replies lost' => $this->network->loseReplies($primary),
            'paused primary' => $primary->process->signal(Process::STOP),
            'primary cut from servers' => $this->network->cutFromServers($primary),
            'primary cut from all' => [
                $this->network->cutFromServers($primary),
                $this->network->cutFromClients($primary),
            ],
        };
        if (in_array($fault, ['crash of a primary', 'planned failover', ...self::SPLIT_BRAINS])) {
            $this->promotions += (int) $this->servers->awaitPromotion($replica);
        }
        usleep(mt_rand(0, self::needsNetwork([$fault]) ? 3_000_000 : 500_000));
        $primary->process->isRunning() ? $primary->process->signal(Process::CONTINUE) : $primary->start();
    }

    private function closeConnections(Redis $primary)
    {
        for ($round = 0; $round < 50; $round++, usleep(mt_rand(0, 20_000))) {
            $this->servers->closeConnections($primary);
        }
    }

    /** Until another has entered beside one of them, which takes their TTL. */
    private function pauseHolders()
    {
        $overlaps = $this->store->figures()['overlaps'];
        $hasOverlapped = fn () => $this->store->figures()['overlaps'] > $overlaps;
        while (!$hasOverlapped()) {
            $paused = array_map(fn ($holder) => $holder->signal(Process::STOP), $this->holders());
            // They may have left just before the signal came.
            $haveLeft = fn () => !array_intersect_key($paused, $this->pidsInside());
            $this->await(fn () => $hasOverlapped() || $haveLeft(), 'nobody enters after a paused holder');
            array_map(fn ($holder) => $holder->signal(Process::CONTINUE), $paused);
        }
    }

    private function killHolder()
    {
        $holder = current($this->holders());
        $holder->kill();
        unset($this->clients[$holder->pid]);
        $this->startClient();
    }

    /** Up to two clients that were inside a moment ago. */
    private function holders(): array
    {
        $inside = fn () => array_intersect_key($this->clients, $this->pidsInside());
        return array_slice($this->await($inside, 'nobody gets a lock'), 0, 2, true);
    }

    /** As keys. The name of a section begins with its process ID. */
    private function pidsInside(): array
    {
        return array_flip(array_map('intval', array_keys($this->store->inside())));
    }

    private function startClient()
    {
        [$url, $store] = [$this->servers->url() . $this->options, $this->store->address];
        [$seed, $flaw] = [mt_rand(), $this->flaw];
        $client = Process::php(fn () => Client::run($url, $store, $seed, $flaw));
        $this->clients[$client->pid] = $client;
    }

    private function awaitProgress()
    {
        $before = $this->store->completed();
        foreach (Client::NAMES as $name) {
            $moves = fn () => ($this->store->completed()[$name] ?? 0) > ($before[$name] ?? 0) + 5;
            $this->await($moves, "nobody gets $name");
        }
        foreach ($this->clients as $client) {
            $client->isRunning() || throw new Violation('A client ended: ' . $client->log());
        }
    }

    private function finish()
    {
        array_map(fn ($client) => $client->tell('stop'), $this->clients);
        foreach ($this->clients as $client) {
            $client->wait() === 0 || throw new Violation('A client failed: ' . $client->log());
        }
        $this->servers->areEmptyWithin(self::RECOVERY) || throw new Violation('Growth: keys stay behind');
    }

    private function await(\Closure $condition, string $otherwise)
    {
        for ($end = now() + self::RECOVERY; !($result = $condition()); usleep(20_000)) {
            now() < $end || throw new Violation("Stuck: $otherwise");
        }
        return $result;
    }
}
