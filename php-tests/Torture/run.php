<?php

// Runs one part of scripts/torture: php run.php PART SEED PERCENT

namespace BatonTests\Torture;

require __DIR__ . '/../bootstrap.php';

[, $part, $seed, $percent] = $argv;
try {
    $figures = match ($part) {
        'soak' => (new Soak\Soak($seed, 1_000_000 * $percent))->run(),
        'hosts' => (new Hosts\Soak($seed, 3000 * $percent))->run(),
        'fpm' => (new Fpm\Siege($seed, 2000 * $percent))->run(),
        'nemesis' => Nemesis\Campaign::full($seed, $percent)->run(),
    };
} catch (Violation $violation) {
    fwrite(STDERR, $violation->getMessage() . "\n");
    exit(1);
}
foreach ($figures as $what => $figure) {
    printf("  %-56s %s\n", $what, is_int($figure) ? number_format($figure) : $figure);
}

// A run in which a fault never happened shows nothing about it.
$required = match ($part) {
    'soak' => [...array_keys(Soak\Worker::MODES), ...Soak\Keeper::EVENTS, 'timeouts', 'forks'],
    'hosts' => Hosts\Soak::EVENTS,
    'fpm' => ['workers terminated', 'reloads', 'ended by ' . Fpm\Request::SPIN],
    'nemesis' => preg_grep('/(?<!Proxy): promotions|: (overlaps|faults in a cohort)|SQL: Lock/', array_keys($figures)),
};
if ($missing = array_diff($required, array_keys(array_filter($figures)))) {
    fwrite(STDERR, 'The run had none of: ' . implode(', ', $missing) . "\n");
    exit(1);
}
