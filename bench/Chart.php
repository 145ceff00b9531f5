<?php

declare(strict_types=1);

namespace BatonBench;

/** Draws panels of horizontal bars as one SVG picture. */
final class Chart
{
    private const PANEL_WIDTH = 440;
    private const PANEL_HEIGHT = 175;

    private string $shapes = '';
    private int $panels = 0;

    /** @param array<string, float> $bars */
    public function panel(string $title, string $unit, array $bars): self
    {
        $left = 15 + ( ( $this->panels % 2 ) * self::PANEL_WIDTH );
        $top = 25 + ( intdiv($this->panels++, 2) * self::PANEL_HEIGHT );
        $this->text($left, $top, $title, 'font-weight="bold"');
        $unit === '/s' ? arsort($bars) : asort($bars);
        foreach (array_keys(array_slice($bars, 0, 6)) as $row => $label) {
            [$y, $width] = [$top + 12 + ( 22 * $row ), max(1, (int) round(( 225 * $bars[$label] ) / max($bars)))];
            $colour = str_contains($label, 'Mutex') ? '#d9480f' : '#adb5bd';
            $this->text($left + 95, $y + 13, $label, 'text-anchor="end"');
            $this->shapes .= sprintf(
                '<rect x="%d" y="%d" width="%d" height="17" fill="%s"/>',
                $left + 102,
                $y,
                $width,
                $colour,
            );
            $this->text($left + 108 + $width, $y + 13, Report::format($bars[$label], $unit));
        }
        return $this;
    }

    private function text(int $x, int $y, string $text, string $attributes = ''): void
    {
        $this->shapes .= "\n<text x=\"$x\" y=\"$y\" $attributes>" . htmlspecialchars($text) . '</text>';
    }

    public function svg(): string
    {
        return sprintf(
            '<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">'
            . "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>%s\n</svg>\n",
            2 * self::PANEL_WIDTH,
            ceil($this->panels / 2) * self::PANEL_HEIGHT,
            $this->shapes,
        );
    }
}
