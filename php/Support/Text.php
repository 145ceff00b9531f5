<?php

declare(strict_types=1);

namespace Baton\Support;

/** @internal Makes users' text safe for a message, a log or a terminal. */
final class Text
{
    /** Shows control characters, invisible ones and invalid UTF-8 as \xNN. */
    public static function printable(string $text): string
    {
        $unsafe = preg_match('//u', $text) === 1 ? '/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/u' : '/[^ -~]/';
        $hex = static fn (array $found): string => '\x' . implode('\x', str_split(bin2hex((string) $found[0]), 2));
        return (string) preg_replace_callback($unsafe, $hex, $text);
    }

    public static function quote(int|string $text): string
    {
        return '"' . self::printable(addcslashes((string) $text, '"\\')) . '"';
    }

    /** @param array<int|string> $texts */
    public static function quoteAll(array $texts): string
    {
        return $texts === [] ? 'none' : implode(', ', array_map(self::quote(...), $texts));
    }
}
