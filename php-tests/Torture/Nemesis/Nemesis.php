<?php

namespace BatonTests\Torture\Nemesis;

use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Violation;

use function BatonTests\Support\now;

/**
 * Does one harm after another to a set of servers and its clients, and lets them recover in between.
 * It tells the Judge whom each harm cut off, and for how long.
 */
final class Nemesis
{
    public const FAULTS = [
        'crash of a primary', 'planned failover', 'empty restart of a primary', 'restart of a replica',
        'resharding, or restart of a Sentinel', 'closed connections', 'paused holders', 'killed holder',
        'signalled holders', self::IN_COHORTS,
    ];
    public const IN_COHORTS = 'kills and pauses in cohorts';
    public const PARTITIONS = ['primary cut from clients', 'replies lost'];
    /** A primary goes on believing that it is one. Only `?replicas=1` promises to withstand these. */
    public const SPLIT_BRAINS = ['paused primary', 'primary cut from servers', 'primary cut from all'];

    private readonly ?Network $network;
    private readonly Servers $servers;
    private readonly Store $store;
    private readonly Clients $clients;
    private readonly Judge $judge;
    private int $promotions = 0;
    private int $inCohorts = 0;

    /** @param list<string> $faults In order, also those of a Strain. For a partition, run it through Network::WRAPPER. */
    public function __construct(
        string $kind,
        private readonly string $options,
        private readonly array $faults,
        int $seed,
        ?Flaw $flaw = null,
    ) {
        $this->network = self::needsNetwork($faults) ? new Network() : null;
        $this->servers = new Servers($kind, $this->network);
        in_array(Strain::OF_MEMORY, $faults, true) && $this->servers->configure(...Strain::EVICTION);
        [$this->store, $this->judge] = [Store::start(), new Judge()];
        mt_srand($seed);
        $this->clients = new Clients($this->servers->url() . $options, $this->store, $flaw);
    }

    public static function needsNetwork(array $faults): bool
    {
        return (bool) array_intersect($faults, [...self::PARTITIONS, ...self::SPLIT_BRAINS]);
    }

    /** @return array<string, int> The figures. */
    public function run(\Closure $afterEach): array
    {
        $this->clients->awaitProgress();
        foreach ($this->faults as $number => $fault) {
            try {
                in_array($fault, Strain::ALL, true)
                    ? (new Strain($this->servers, $this->clients, $this->judge))->inflict($fault)
                    : $this->inflict($fault);
                $this->servers->awaitHealth();
                $this->clients->awaitProgress();
                $this->judgeLosses();
            } catch (Violation $violation) {
                throw new Violation($violation->getMessage() . "\nThat was at fault $number, $fault.");
            }
            $afterEach();
        }
        $this->clients->dismiss();
        $this->judgeLosses();
        $this->servers->areEmptyWithin(Clients::RECOVERY) || throw new Violation('Growth: keys stay behind');
        return [
            'faults' => count($this->faults), 'promotions' => $this->promotions,
            'faults in a cohort' => $this->inCohorts,
        ] + $this->store->figures();
    }

    private function judgeLosses()
    {
        $this->judge->check(...array_map(fn ($arguments) => new Loss(...$arguments), $this->store->takeLosses()));
    }

    /** Half of the faults meet many short holds, and half meet long ones that must be renewed through them. */
    private function inflict(string $fault)
    {
        $name = Client::NAMES[array_rand(Client::NAMES)];
        if ($dwells = mt_rand(0, 1)) {
            $this->clients->dwell(mt_rand(0, 1) ? Client::SHORT_TTL : Client::LONG_TTL);
            $name = $this->clients->awaitLongHold();
        }
        $names = $this->servers->namesOn($primary = $this->servers->primaryOf($name));
        $since = now();
        match ($fault) {
            'empty restart of a primary' => $this->restartPrimary($primary, $names),
            'restart of a replica' => $this->restartReplica($primary, $names),
            'resharding, or restart of a Sentinel'
                => $this->judge->cutOff($this->servers->rearrange($name), $since, now()),
            'closed connections' => $this->closeConnections($primary),
            'paused holders' => $this->clients->pauseHolders($this->judge),
            'killed holder' => $this->clients->killHolder(),
            'signalled holders' => $this->clients->signalHolders(),
            self::IN_COHORTS
                => $this->inCohorts += $this->clients->harmCohorts($this->servers->primaryOf('a'), $this->judge),
            'primary cut from clients' => $this->partition($names, fn () => $this->network->cutFromClients($primary)),
            'replies lost' => $this->partition($names, fn () => $this->network->loseReplies($primary)),
            default => $this->failOver($fault, $primary, $names),
        };
        usleep(mt_rand(0, $dwells ? 2_000_000 : 500_000));
        $dwells && $this->clients->hurry();
    }

    /** A Cluster that misses a primary serves no name at all. */
    private function failOver(string $fault, Redis $primary, array $names)
    {
        [$replica, $since] = [$this->servers->replicaOf($primary), now()];
        match ($fault) {
            'crash of a primary' => $primary->process->kill(),
            'planned failover' => $this->servers->failOverTo($replica),
            'paused primary' => $primary->process->signal(Process::STOP),
            'primary cut from servers' => $this->network->cutFromServers($primary),
            'primary cut from all' => [
                $this->network->cutFromServers($primary),
                $this->network->cutFromClients($primary),
            ],
        };
        $this->promotions += (int) $isPromoted = $this->servers->awaitPromotion($replica);
        $served = $isPromoted && !$this->needsReplica() && $this->servers->awaitAgreement($replica) ? now() : null;

        usleep(mt_rand(0, self::needsNetwork([$fault]) ? 3_000_000 : 500_000));
        $hasCrashed = !$primary->process->isRunning();
        $hasCrashed ? $primary->start() : $primary->process->signal(Process::CONTINUE);
        $this->network?->heal();
        $recovered = $this->awaitReplication($names);
        $this->judge->cutOff(Client::NAMES, $since, $served ?? $recovered);
        $hasCrashed && !$isPromoted && $this->judge->lostKeys($names, $since, $recovered);
    }

    private function restartPrimary(Redis $primary, array $names)
    {
        $since = now();
        $primary->restart();
        $this->judge->lostKeys($names, $since, $this->awaitReplication($names));
    }

    private function restartReplica(Redis $primary, array $names)
    {
        [$replica, $since] = [$this->servers->replicaOf($primary), now()];
        $replica->restart();
        $this->needsReplica() && $this->judge->cutOff($names, $since, $this->awaitReplication($names));
    }

    private function closeConnections(Redis $primary)
    {
        for ($round = 0; $round < 50; $round++, usleep(mt_rand(0, 20_000))) {
            $this->servers->closeConnections($primary);
        }
    }

    private function partition(array $names, \Closure $cut)
    {
        $since = now();
        $cut();
        usleep(mt_rand(0, 3_000_000));
        $this->network->heal();
        $this->judge->cutOff($names, $since, now());
    }

    /** Then a holder is cut off for as long as its primary has no replica. */
    private function needsReplica(): bool
    {
        return str_contains($this->options, 'replicas=1');
    }

    /** Returns the time from which $names are replicated again. */
    private function awaitReplication(array $names): float
    {
        $this->servers->awaitHealth();
        $this->servers->awaitAcknowledgement(current($names));
        return now();
    }
}
