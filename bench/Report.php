<?php

declare(strict_types=1);

namespace BatonBench;

/** Prints the results as Markdown, and keeps them for the docs and the charts. */
final class Report
{
    public string $markdown = '';

    /** @var array<string, array<string, array<string, float>>> By section, row and column. */
    public array $figures = [];

    /**
     * @param array<string, string> $columns Each title with its unit: `ns`, `/s`, `bytes`, `%` or ``.
     * @param iterable<string, array<int|float|null>> $rows
     */
    public function table(string $section, string $title, array $columns, iterable $rows): void
    {
        $this->print("\n### $title\n\n| | " . implode(' | ', array_keys($columns)) . " |\n");
        $this->print('|---|' . str_repeat('--:|', count($columns)) . "\n");
        foreach ($rows as $label => $values) {
            $this->figures[$section][$label] = array_combine(array_keys($columns), $values);
            $cells = array_map(self::format(...), $values, $columns);
            $this->print('| ' . (preg_match('/Mutex|Baton|Lease|LockingH/', $label) ? "**$label**" : $label));
            $this->print(' | ' . implode(' | ', $cells) . " |\n");
        }
    }

    public function print(string $text): void
    {
        echo $text;
        $this->markdown .= $text;
    }

    public static function format(int|float|null $value, string $unit): string
    {
        if ($value === null) {
            return '';
        }
        $steps = ['ns' => ['ns', 'µs', 'ms', 's'], 'bytes' => ['B', 'kB', 'MB']][$unit] ?? [$unit];
        $step = min(count($steps) - 1, (int) log(max(1, $value), 1000));
        $value /= 1000 ** $step;
        $rounded = round($value, 2 - (int) floor(log10(max(1, $value))));
        $digits = number_format($rounded, $value < 10 ? 1 : 0);
        return in_array($unit, ['/s', '%'], true) ? "$digits$unit" : trim("$digits $steps[$step]");
    }
}
