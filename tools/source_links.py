"""A Markdown extension for the manual's site, which has no copy of the repository.

On GitHub a link such as `../examples/plugin` leads to the source. On the site it is shown as that path.
"""

from xml.etree.ElementTree import Element, SubElement

from markdown import Extension, Markdown
from markdown.treeprocessors import Treeprocessor


class ShowPaths(Treeprocessor):
    def run(self, root: Element) -> None:
        for link in list(root.iter("a")):
            if not link.get("href", "").startswith("../"):
                continue
            path, label, tail = link.attrib["href"].removeprefix("../"), "".join(link.itertext()), link.tail
            link.tag = "span"
            link.attrib.clear()
            if path.endswith(label):
                link.clear()
                link.tail = tail
                SubElement(link, "code").text = path
            else:
                note = SubElement(link, "span")
                note.text = " (in "
                code = SubElement(note, "code")
                code.text, code.tail = path, ")"


class SourceLinks(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        # After the links are parsed (20), and before the site's builder makes them relative to each page.
        md.treeprocessors.register(ShowPaths(md), "source_links", 15)


makeExtension = SourceLinks
