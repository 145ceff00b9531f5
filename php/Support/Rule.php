<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Lock;
use Baton\Locks;

/** @internal Name patterns that are locked together: `['user:{user}', 'catalog' => 'shared', 'timeout' => 3]`. */
final class Rule
{
    private const PLACEHOLDER = '/\{([A-Za-z_]\w*)\}/';
    private const MODES = ['exclusive', 'shared', 'wide', 'shared wide', 'wide shared'];
    /** The settings that a rule may have, by the names of the arguments that override them. */
    private const OPTIONS = [
        'timeout' => 'timeout', 'maxWaiters' => 'max_waiters', 'guardsRows' => 'guards_rows', 'maxHold' => 'max_hold',
    ];

    /** @param list<array{string, string}> $claims A pattern and a mode each. */
    private function __construct(
        private readonly string $name,
        private readonly array $claims,
        public readonly ?float $timeout,
        private readonly ?int $maxWaiters,
        private readonly bool $guardsRows,
        private readonly ?float $maxHold,
    ) {
    }

    public static function of(string $name, mixed $declared): self
    {
        if ($declared instanceof self) {
            return $declared;
        }
        $declared = Config::asArray($declared);
        $options = array_filter(
            array_intersect_key($declared, array_flip(self::OPTIONS)),
            static fn (mixed $value): bool => !in_array($value, self::MODES, true),
        );
        $declared = array_diff_key($declared, $options);
        if ($declared === []) {
            throw self::invalid($name, "must list its locks, as in ['goods:{goods}', 'catalog' => 'shared']");
        }
        $claims = [];
        foreach (array_keys($declared) as $key) {
            $text = is_string($declared[$key]) ? $declared[$key] : '';
            [$pattern, $mode] = is_int($key) ? [$text, 'exclusive'] : [$key, $text];
            if (!in_array($mode, self::MODES, true)) {
                throw self::invalid($name, sprintf(
                    'has a mode other than "exclusive", "shared", "wide" or "shared wide" for %s. Its settings are %s',
                    Text::quote($key),
                    implode(', ', self::OPTIONS),
                ));
            }
            if (is_int($key) && in_array($pattern, self::MODES, true)) {
                throw self::invalid($name, "lists a mode as a lock. Write it as in ['catalog' => '$pattern']");
            }
            if ($pattern === '' || strpbrk((string) preg_replace(self::PLACEHOLDER, '', $pattern), '{}') !== false) {
                throw self::invalid($name, 'needs names such as "goods:{goods}", with braces only around a word');
            }
            $claims[] = [$pattern, $mode];
        }
        try {
            [$timeout, $maxWaiters] = [Config::seconds($options, 'timeout'), Config::count($options, 'max_waiters')];
            $guardsRows = Config::flag($options, 'guards_rows') ?? true;
            return new self($name, $claims, $timeout, $maxWaiters, $guardsRows, Config::limit($options, 'max_hold'));
        } catch (\InvalidArgumentException $wrong) {
            throw self::invalid($name, 'has a wrong setting. ' . rtrim($wrong->getMessage(), '.'));
        }
    }

    /** Whether it is the same as the plain lock of that name. */
    public function isOnly(string $name): bool
    {
        return $this->claims === [[$name, 'exclusive']];
    }

    public function has(string $pattern): bool
    {
        return in_array($pattern, array_column($this->claims, 0), true);
    }

    /** @return list<string> */
    public function placeholders(): array
    {
        return self::placeholdersIn(implode(' ', array_column($this->claims, 0)));
    }

    /** @param array<array-key, mixed> $values */
    public function lock(Locks $locks, array $values): Lock
    {
        $wanted = $this->placeholders();
        $options = array_diff_key(array_intersect_key($values, self::OPTIONS), array_flip($wanted));
        $given = array_keys(array_diff_key($values, $options));
        if (array_diff($wanted, $given) !== [] || array_diff($given, $wanted) !== []) {
            [$wanted, $given] = [Text::quoteAll($wanted), Text::quoteAll($given)];
            throw self::invalid($this->name, "takes the named values $wanted, and was given $given");
        }
        $timeout = Config::seconds($options, 'timeout') ?? $this->timeout;
        $maxWaiters = Config::count($options, 'maxWaiters') ?? $this->maxWaiters;
        $guardsRows = Config::flag($options, 'guardsRows') ?? $this->guardsRows;
        $maxHold = Config::limit($options, 'maxHold') ?? $this->maxHold;
        $all = [];
        foreach ($this->claims as [$pattern, $mode]) {
            foreach ($this->names($pattern, $values) as $name) {
                $lock = $locks->lock($name, $timeout, 1, $maxWaiters, $guardsRows, $maxHold);
                $lock = str_contains($mode, 'wide') ? $lock->wide() : $lock;
                $all[] = str_contains($mode, 'shared') ? $lock->shared() : $lock;
            }
        }
        return $locks->all(...$all);
    }

    /**
     * One name for each combination of values, since a value may be a list.
     *
     * @param array<array-key, mixed> $values
     * @return array<string>
     */
    private function names(string $pattern, array $values): array
    {
        $combinations = [[]];
        foreach (self::placeholdersIn($pattern) as $key) {
            $list = is_array($values[$key]) && $values[$key] !== [] ? $values[$key] : [$values[$key]];
            $longer = [];
            foreach (array_map(fn (mixed $value): string => $this->segment($key, $value), $list) as $segment) {
                foreach ($combinations as $combination) {
                    $longer[] = $combination + ['{' . $key . '}' => $segment];
                }
            }
            $combinations = $longer;
        }
        $names = [];
        foreach ($combinations as $combination) {
            $names[] = strtr($pattern, $combination);
        }
        return array_unique($names);
    }

    /** Escapes no more than it must, so that an id or a UUID gives the name that one would write by hand. */
    private function segment(string $key, mixed $value): string
    {
        if ($value instanceof \BackedEnum) {
            return $this->segment($key, $value->value);
        }
        // An ORM's model is Stringable too, as JSON that changes with the row: two holders of one row.
        $isId = is_int($value) || is_string($value)
            || ($value instanceof \Stringable && !$value instanceof \ArrayAccess);
        if (!$isId || (string) $value === '') {
            $type = $isId || $value === [] ? 'an empty one' : Text::printable(get_debug_type($value));
            throw self::invalid($this->name, "needs an integer, a string or a list of them for {{$key}}, not $type");
        }
        return strtr((string) $value, ['%' => '%25', ':' => '%3A', '/' => '%2F']);
    }

    /** @return list<string> */
    private static function placeholdersIn(string $pattern): array
    {
        $found = [];
        preg_match_all(self::PLACEHOLDER, $pattern, $found);
        return array_values(array_unique($found[1]));
    }

    private static function invalid(string $name, string $reason): \InvalidArgumentException
    {
        return new \InvalidArgumentException(sprintf('The lock rule %s %s.', Text::quote($name), $reason));
    }
}
