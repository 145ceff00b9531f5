<?php

declare(strict_types=1);

namespace Baton\Support;

/** @internal What a request says about the placeholders of a rule. */
final class RequestValues
{
    /** For all the placeholders together, so that a client cannot use up the table, or a worker's open files. */
    private const MOST_COMBINATIONS = 200;
    private const LONGEST = 128;

    /**
     * @param array<array-key, mixed> $route The route's parameters.
     * @param \Closure(): mixed $user The id of the logged-in user, or null.
     * @param \Closure(): list<array<array-key, mixed>> $input The body and the query.
     */
    public function __construct(
        private readonly array $route,
        private readonly \Closure $user,
        private readonly \Closure $input,
    ) {
    }

    /**
     * @param list<string> $placeholders
     * @return array<string, mixed>
     * @throws BadRequest
     */
    public function fill(array $placeholders): array
    {
        [$values, $combinations] = [[], 1];
        // A guest is told to log in, whatever else is missing.
        if (in_array('user', $placeholders, true) && !array_key_exists('user', $this->route)) {
            $values['user'] = ($this->user)() ?? throw new BadRequest('Nobody is logged in.', 401);
        }
        foreach (array_diff($placeholders, array_keys($values)) as $key) {
            if (array_key_exists($key, $this->route)) {
                $isText = is_string($this->route[$key]);
                $values[$key] = $isText ? self::spellings($this->route[$key]) : $this->route[$key];
                continue;
            }
            $given = $this->input($key);
            $combinations *= count($given);
            if ($combinations > self::MOST_COMBINATIONS) {
                throw new BadRequest(sprintf('The request has more than %d ids.', self::MOST_COMBINATIONS), 422);
            }
            $values[$key] = array_merge(...array_map(self::spellings(...), $given));
        }
        return $values;
    }

    /**
     * Those of the body and of the query, as the action may read either.
     *
     * @return list<string>
     */
    private function input(string $key): array
    {
        $ids = [];
        foreach (($this->input)() as $source) {
            $given = Config::asArray($source[$key] ?? null);
            // In `goods[7]=2`, the id may as well be the key.
            array_push($ids, ...(array_is_list($given) ? array_map(self::id(...), $given) : ['']));
        }
        if ($ids === [] || in_array('', $ids, true)) {
            $message = sprintf('The field %s must be an id of up to %d bytes, or a list of ids.', $key, self::LONGEST);
            throw new BadRequest($message, 422);
        }
        return array_values(array_unique($ids));
    }

    /** Empty for what is no id. */
    private static function id(mixed $value): string
    {
        $id = is_string($value) || is_numeric($value) ? (string) $value : '';
        return trim($id) === '' || strlen($id) > self::LONGEST ? '' : $id;
    }

    /**
     * The value as sent, and the one spelling of all that a database may take for the same row.
     *
     * @return list<string>
     */
    private static function spellings(string $value): array
    {
        $plain = strtolower(trim($value));
        if (preg_match('/^\+?\d+$/D', $plain) === 1) {
            // An order number may be too long for an integer.
            $plain = ltrim($plain, '+0') ?: '0';
        } elseif (is_numeric($plain) && abs((float) $plain) < 2 ** 53) {
            $plain = (string) (int) (float) $plain;
        }
        return $plain === $value || $plain === '' ? [$value] : [$value, $plain];
    }
}
