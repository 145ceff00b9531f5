<?php

namespace BatonTests\Torture;

/** Watches processes from outside, for memory, descriptors or threads that keep growing. */
final class Growth
{
    private const TOLERANCE = ['KiB' => 256, 'descriptors' => 2, 'threads' => 1];
    private const FEWEST_SAMPLES = 8;

    private array $samples = [];

    public function sample(int $pid)
    {
        $status = (string) @file_get_contents("/proc/$pid/status");
        $descriptors = @scandir("/proc/$pid/fd");
        if ($descriptors && preg_match('/^RssAnon:\s+(\d+).*^Threads:\s+(\d+)/ms', $status, $found)) {
            $use = [(int) $found[1], count($descriptors) - 2, (int) $found[2]];
            $this->samples[$pid][] = array_combine(array_keys(self::TOLERANCE), $use);
        }
    }

    /**
     * Compares the least that each process used in the second quarter of its life, once warm, with the
     * least in the last quarter: work in progress raises some samples, and a leak raises all.
     *
     * @return array<string, string> For each resource, the figures of the process that grew most.
     */
    public function check(): array
    {
        $lives = array_filter($this->samples, fn ($samples) => count($samples) >= self::FEWEST_SAMPLES);
        $lives || throw new \LogicException('No process lived long enough to show growth');
        [$figures, $grown] = [[], []];
        foreach (self::TOLERANCE as $what => $tolerance) {
            $most = -INF;
            foreach ($lives as $pid => $samples) {
                $quarter = intdiv(count($samples), 4);
                $early = min(array_column(array_slice($samples, $quarter, $quarter), $what));
                $late = min(array_column(array_slice($samples, -$quarter), $what));
                if ($late - $early > $tolerance) {
                    $grown[] = "process $pid went from $early to $late $what";
                } elseif ($late - $early > $most) {
                    [$most, $figures["$what, early and late"]] = [$late - $early, "$early, $late"];
                }
            }
        }
        return $grown ? throw new Violation('Growth: ' . implode('; ', $grown)) : $figures;
    }
}
