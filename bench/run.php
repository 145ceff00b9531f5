<?php

declare(strict_types=1);

namespace BatonBench;

require __DIR__ . '/../php-tests/bootstrap.php';
require __DIR__ . '/../examples/support/parallel.php';

$options = getopt('', ['publish', 'quick'], $firstSection);
$wanted = array_slice($argv, $firstSection);
[$measure, $report, $sections] = [new Measure(isset($options['quick']) ? 0.05 : 1.0), new Report(), []];
$groups = [
    Contests::class, RedisContests::class, DatabaseContests::class, Costs::class, Deaths::class, Crowds::class,
    Bridges::class,
];
foreach ($groups as $class) {
    $group = new $class($measure, $report);
    foreach (array_diff(get_class_methods($group), ['__construct']) as $name) {
        $sections[$name] = [$group, $name];
    }
}
if (array_diff($wanted, array_keys($sections)) || ($wanted && isset($options['publish']))) {
    fwrite(STDERR, 'Usage: scripts/bench [--quick] [--publish | SECTION...]; the sections are ');
    fwrite(STDERR, implode(', ', array_keys($sections)) . "\n");
    exit(64);
}

preg_match_all('/^model name\s*: (.*)$/m', (string) file_get_contents('/proc/cpuinfo'), $processors);
$report->print(sprintf(
    "Measured on %d cores of %s, with PHP %s and Redis %s on loopback.\n",
    count($processors[1]),
    $processors[1][0] ?? php_uname('m'),
    PHP_VERSION,
    \BatonTests\Support\Redis::shared()->info('redis_version'),
));
foreach ($wanted ?: array_keys($sections) as $name) {
    $sections[$name]();
}

if (isset($options['publish'])) {
    $page = __DIR__ . '/../docs/benchmarks.md';
    $heading = "## Results\n\n";
    file_put_contents($page, strstr((string) file_get_contents($page), $heading, true) . $heading . $report->markdown);
    $bars = static fn (string $section, string $column, string ...$rows): array => array_map(
        static fn (array $row): float => $row[$column],
        $rows ? array_intersect_key($report->figures[$section], array_flip($rows)) : $report->figures[$section],
    );
    $onRedis = ['RedisMutex', 'php-lock', 'Symfony', 'Laravel', 'SET NX, 1 ms'];
    $local = ['Mutex', 'flock()', 'sysvsem', 'php-lock', 'Symfony'];
    file_put_contents(__DIR__ . '/../docs/benchmarks.svg', (new Chart())
        ->panel('One host, uncontended: time per lock', 'ns', $bars('uncontended', 'CLI', ...$local))
        ->panel('One host, 8 processes: turns', '/s', $bars('hammered', 'Turns', ...$local))
        ->panel('Redis 1 ms away, 16 processes: turns', '/s', $bars('busyOnDistantRedis', 'Turns', ...$onRedis))
        ->panel('The same: p99 wait', 'ns', $bars('busyOnDistantRedis', 'p99 wait', ...$onRedis))
        ->svg());
}
