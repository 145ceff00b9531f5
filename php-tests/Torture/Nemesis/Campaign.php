<?php

namespace BatonTests\Torture\Nemesis;

use BatonTests\Support\Process;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Progress;
use BatonTests\Torture\Violation;

use function BatonTests\Support\say;

/** Several nemeses side by side, since each spends most of its time waiting for its servers. */
final class Campaign
{
    private const ROUNDS = 2;

    /** @param array<string, list<string>> $plans The faults for 'Sentinel', 'Cluster?replicas=1', 'MySQL' and so on. */
    public function __construct(private readonly array $plans, private readonly int $seed, private ?Flaw $flaw = null)
    {
    }

    /** Every fault, in a random order, on each set-up that promises to withstand it. */
    public static function full(int $seed, int $percent): self
    {
        Network::isPossible() || throw new \RuntimeException('Partitions need unshare, ip and Redis 7 or later');
        mt_srand($seed);
        $common = [...Nemesis::FAULTS, ...Nemesis::PARTITIONS, ...Strain::OF_SERVERS];
        // Servers under memory pressure have an eviction policy throughout, so one of each kind goes without.
        $setUps = [
            'Sentinel' => $common,
            'Cluster' => [...$common, Strain::OF_MEMORY],
            'Sentinel?replicas=1' => [...$common, ...Nemesis::SPLIT_BRAINS, Strain::OF_MEMORY],
            'Cluster?replicas=1' => [...$common, ...Nemesis::SPLIT_BRAINS],
            'Proxy' => ['paused holders', 'killed holder', 'signalled holders', Nemesis::IN_COHORTS, ...Strain::ALL],
            ...array_fill_keys(array_keys(DatabaseNemesis::SERVERS), DatabaseNemesis::FAULTS),
        ];
        foreach ($setUps as $setUp => $faults) {
            for ($round = 0; $round < self::ROUNDS * $percent / 100; $round++) {
                shuffle($faults);
                $plans[$setUp] = [...$plans[$setUp] ?? [], ...$faults];
            }
        }
        return new self($plans, $seed);
    }

    /** @return array<string, int> The figures. */
    public function run(): array
    {
        $running = array_map($this->start(...), array_keys($this->plans), $this->plans);
        $running = array_combine(array_keys($this->plans), $running);
        [$progress, $done, $total] = [new Progress('nemesis'), 0, array_sum(array_map('count', $this->plans))];
        [$figures, $failures] = [[], []];
        while ($running) {
            foreach ($running as $setUp => $nemesis) {
                if ($nemesis->isSilent() && $nemesis->isRunning()) {
                    continue;
                } elseif (($news = $nemesis->next()) === 'ok') {
                    $done++;
                    continue;
                }
                foreach (is_array($news) ? $news : [] as $what => $figure) {
                    $figures["$setUp: $what"] = $figure;
                }
                is_array($news) || fwrite(STDERR, $this->flaw ? '' : "$setUp has failed: $news\n");
                is_array($news) || $failures[] = "$setUp: $news";
                $nemesis->wait();
                unset($running[$setUp]);
            }
            $progress->show($done / $total, "$done faults");
        }
        return $failures ? throw new Violation(implode("\n", $failures)) : $figures;
    }

    private function start(string $setUp, array $faults): Process
    {
        [$kind, $options, $seed, $flaw] = [strtok($setUp, '?'), (string) strstr($setUp, '?'), $this->seed, $this->flaw];
        $code = function () use ($kind, $options, $faults, $seed, $flaw) {
            // Caught, since only then do the servers' destructors run.
            try {
                $nemesis = isset(DatabaseNemesis::SERVERS[$kind])
                    ? new DatabaseNemesis($kind, $faults, $seed, $flaw)
                    : new Nemesis($kind, $options, $faults, $seed, $flaw);
                say($nemesis->run(say(...)));
            } catch (\Throwable $thrown) {
                say($thrown instanceof Violation ? $thrown->getMessage() : (string) $thrown);
            }
        };
        return Process::php($code, wrapper: Nemesis::needsNetwork($faults) ? Network::WRAPPER : []);
    }
}
